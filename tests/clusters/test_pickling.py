"""What pickles, and what the copies do."""

import copy
import gc
import linecache
import pickle
import sys
import threading
import types

import cloudpickle
import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

PICKLERS = pytest.mark.parametrize("pickler", [pickle, cloudpickle], ids=lambda module: module.__name__)
FILL = """
import kernelabstractions as ka
VALUE = 1
@ka.kernel
def fill(out):
    out[ka.index()] = VALUE
"""


def stored(kernel, *args):
    out = np.zeros(3, np.int64)
    kernel(ka.backend("cpu"))(out, *args, ndrange=3)
    return out.tolist()


@pytest.fixture(scope="module", params=["pickle", "cloudpickle"])
def sent(request, python, script, tmp_path_factory):
    """Loads what a script pickled. The script is gone, and this process never ran it."""
    folder = tmp_path_factory.mktemp("sender")
    (folder / "model.py").write_text(script("sender.py"))
    python(folder, "model.py", request.param)
    (folder / "model.py").unlink()
    pickles = pickle.loads((folder / "kernels.pickle").read_bytes())
    return lambda name: pickle.loads(pickles[name])


@pytest.fixture
def module(tmp_path, monkeypatch):
    """An importable module, with a kernel `fill`."""
    (tmp_path / "filling.py").write_text(FILL)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("filling")
    del sys.modules["filling"]


@pytest.fixture
def cell(monkeypatch):
    """Runs text as a notebook does, and returns its variables."""

    def run(text, file="<cell>"):
        monkeypatch.setitem(linecache.cache, file, (len(text), None, text.splitlines(True), file))
        namespace = {"__name__": "__main__", "ka": ka, "np": np}
        exec(compile(text, file, "exec"), namespace)
        return namespace

    return run


EXPECTED = {
    "helpers": [1015, 1016, 1017],
    "structs": [-111, -128, -145],
    "closure": [1, 8, 15],
    "text": [4, 5, 12],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_kernel_runs_where_its_source_is_not(sent, name):
    assert stored(sent(name)) == EXPECTED[name]


@PICKLERS
@pytest.mark.parametrize("name", ["helpers", "structs"])
def test_a_copy_can_be_sent_on(sent, name, pickler):
    assert stored(pickle.loads(pickler.dumps(sent(name)))) == EXPECTED[name]


def test_bound_and_compiled_kernels_and_wrapped_functions(sent):
    out = np.zeros(3, np.int64)
    sent("bound")(out)
    assert out.tolist() == [1, 3, 5]
    sent("compiled")(out, numgroups=3)
    assert out.tolist() == [0, 2, 4]
    assert "  store " in sent("compiled").inspect(out, stage="ir")
    assert sent("function")(np.arange(3)).tolist() == [1014, 1015, 1016]


def test_options_annotations_and_positions_arrive(sent):
    assert sent("helpers").options.inbounds and sent("helpers").__name__ == "helpers"
    with pytest.raises(ka.CompileError, match="Const"):
        stored(sent("writes_const"))
    with pytest.raises(IndexError, match=r"(?s)model\.py.*out\[ka\.index\(\) \+ 1\] = 1"):
        stored(sent("overruns"))


@pytest.mark.parametrize("name", ["helpers", "structs"])
def test_loading_again_does_not_compile_again(sent, name):
    first = sent(name)
    stored(first)
    versions = first(ka.backend("cpu"))._launcher.versions
    for _ in range(3):
        again = sent(name)
        assert stored(again) == EXPECTED[name]
        assert again(ka.backend("cpu"))._launcher.versions == versions


@PICKLERS
def test_an_importable_kernel_goes_by_name(module, pickler):
    assert pickle.loads(pickler.dumps(module.fill)) is module.fill
    assert pickle.loads(pickler.dumps(module.fill(ka.backend("debug")))).kernel is module.fill


def test_a_module_registered_with_cloudpickle_goes_by_value(module):
    cloudpickle.register_pickle_by_value(module)
    try:
        data = cloudpickle.dumps(module.fill)
    finally:
        cloudpickle.unregister_pickle_by_value(module)
    module.VALUE = 2
    assert stored(pickle.loads(data)) == [1, 1, 1]


@PICKLERS
def test_each_copy_has_its_own_globals(cell, pickler):
    namespace, copies = cell(FILL), []
    for namespace["VALUE"] in range(4):
        copies.append(pickle.loads(pickler.dumps(namespace["fill"])))
    assert [stored(kernel)[0] for kernel in copies * 20] == [0, 1, 2, 3] * 20


@PICKLERS
def test_a_cell_that_was_run_again_is_not_mistaken_for_the_old_one(cell, pickler):
    text = "@ka.kernel\ndef fill(out{}):\n    out[ka.index()] = 1\n"
    closed, open_ = (pickler.dumps(cell(text.format(mark))["fill"]) for mark in (": ka.Const", ""))
    with pytest.raises(ka.CompileError, match="Const"):
        stored(pickle.loads(closed))
    assert stored(pickle.loads(open_)) == [1, 1, 1]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("return x in {1, 2, 7}", "return x in {0, 2, 7}"),
        ("return pick(b=x, a=9)", "return pick(a=x, b=9)"),
        ("if x:\n  x += 2\n  x *= 3\n x += 1\n return x", "if x:\n  x += 2\n x *= 3\n x += 1\n return x"),
        ("if x:\n  x += 2\n x -= 3\n x *= 2\n return x", "if x:\n  x += 2\n  x -= 3\n x *= 2\n return x"),
    ],
    ids=["set", "keywords", "indented", "dedented"],
)
def test_a_bare_function_is_matched_to_its_own_text_among_similar_ones(cell, right, wrong):
    text = "def pick(a, b):\n return a - b\ndef f(x):\n {}\n"
    function = cell(text.format(right), "<first>")["f"]
    cell(text.format(wrong), "<second>")
    loaded = pickle.loads(cloudpickle.dumps(function))
    assert ka.map(loaded, np.arange(3)).tolist() == [function(x) for x in range(3)]


def test_a_bare_function_is_found_in_its_script_if_that_is_visible(tmp_path):
    file = tmp_path / "script.py"
    file.write_text("def f(x):\n    return x + 41\n")
    namespace = {"__name__": "__main__", "__file__": str(file)}
    exec(compile(file.read_text(), file, "exec"), namespace)
    assert ka.map(pickle.loads(cloudpickle.dumps(namespace["f"])), np.arange(2)).tolist() == [41, 42]


def test_a_wrapped_function_is_an_argument_like_any_other(cell):
    namespace = cell(
        "@ka.kernel\ndef call(out, f):\n    out[ka.index()] = f(ka.index())\nf = lambda i: i + 4\n"
    )
    assert stored(namespace["call"], pickle.loads(pickle.dumps(ka.with_source(namespace["f"])))) == [4, 5, 6]
    with pytest.raises(TypeError, match="takes a function"):
        ka.with_source(3)


def test_under_cloudpickle_a_task_and_its_kernel_share_their_globals(cell):
    namespace = cell(FILL + "def task():\n    global VALUE\n    VALUE = 9\n    return fill\n")
    assert stored(pickle.loads(cloudpickle.dumps(namespace["task"]))()) == [9, 9, 9]


def test_a_class_of_the_same_name_but_other_contents_is_not_taken(sent, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Scale", type("Scale", (), {}), raising=False)
    assert stored(sent("structs")) == EXPECTED["structs"]


@PICKLERS
def test_a_script_that_is_edited_while_it_runs_still_sends_its_kernels(tmp_path, pickler):
    file, namespace = tmp_path / "script.py", {"__name__": "__main__"}
    file.write_text(FILL + f"# {pickler.__name__}\n")
    exec(compile(file.read_text(), file, "exec"), namespace)
    pickler.dumps(namespace["fill"])
    file.write_text("")
    pickler.dumps(namespace["fill"])
    assert b"out[ka.index()] = VALUE" in pickler.dumps(namespace["fill"])
    assert stored(namespace["fill"]) == [1, 1, 1]


PRIVATE = """\
# SECRET
import functools
TOKEN = "SECRET"; twice = lambda x: (  # SECRET
    2 * x); OTHER = "é SECRET"
def unused():
    return TOKEN
def tagged(tag):
    return lambda function: function
@tagged(
    "SECRET")
def make(step):
    password = "SECRET"
    @ka.kernel
    @tagged("SECRET")
    def fill(out):  # SECRET
        out[ka.index()] = twice(step) + len("# é") + apart(0) + outer(1)(1)  # SECRET
    return fill
apart = (
lambda x:
  x + 100, "SECRET")[0]
def outer(a):
    return lambda b: a + b
fill, inner = make(4), ka.kernel(lambda out, f=outer(5): out.fill(f(1)))
"""


@PICKLERS
@pytest.mark.parametrize(("name", "value"), [("fill", 113), ("inner", 6)])
def test_a_pickle_holds_nothing_that_the_kernel_does_not_use(cell, pickler, name, value):
    data = pickler.dumps(cell(PRIVATE)[name])
    del linecache.cache["<cell>"]
    assert b"SECRET" not in data
    assert stored(pickle.loads(data)) == [value] * 3


def test_a_closure_that_a_copy_makes_can_be_sent_on(cell):
    make = cell("def make(n):\n    step = 2 * n\n    return ka.kernel(lambda out: out.fill(step))\n")["make"]
    make = pickle.loads(pickle.dumps(ka.with_source(make)))
    assert stored(pickle.loads(pickle.dumps(make(2)))) == [4, 4, 4]
    assert stored(make(3)) == [6, 6, 6]


def test_a_wrapped_function_runs_on_the_host_of_a_new_process(cell, python, tmp_path):
    (tmp_path / "task").write_bytes(pickle.dumps(ka.with_source(cell("f = lambda: np.ones(3).sum()")["f"])))
    assert python(tmp_path, "-c", "import pickle; print(pickle.load(open('task', 'rb'))())") == "3.0\n"


def test_a_copy_in_this_process_keeps_the_live_globals(cell):
    namespace = cell(FILL)
    copied = copy.deepcopy(namespace["fill"])
    namespace["VALUE"] = 3
    assert stored(copied) == [3, 3, 3]


def test_pickles_repeat_so_that_dask_can_name_tasks_by_them(sent):
    kernel = sent("structs")
    assert pickle.dumps(kernel) == pickle.dumps(kernel)


def test_what_cannot_be_pickled_names_the_kernel(cell):
    namespace = cell(FILL)
    namespace["VALUE"] = types.SimpleNamespace(lock=threading.Lock())
    with pytest.raises(TypeError, match=r"(?s)lock.*while pickling <kernel fill>"):
        pickle.dumps(namespace["fill"])


def test_bytecode_of_another_python_is_refused(cell, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys.implementation, "cache_tag", "cpython-27")
        data = pickle.dumps(cell(FILL)["fill"])
    with pytest.raises(pickle.UnpicklingError, match="cpython-27"):
        pickle.loads(data)


def test_a_compiled_kernel_leaves_its_example_arguments_behind(module):
    compiled = ki.compile(ka.backend("debug"), lambda out: None, ka.zeros(ka.backend("debug"), 10**5))
    assert len(pickle.dumps(compiled)) < 10**5


AWKWARD = """
import enum, functools
class Planet(enum.Enum):
    EARTH = TERRA = 5, 6
    def __init__(self, mass, radius):
        self.mass = mass
class Model:
    __slots__ = "scale", "__dict__"
    def __init__(self):
        self.scale = 100
    @functools.cached_property
    def shift(self):
        return 1000
@functools.cache
def twice(x):
    return 2 * x
def counter(n=0):
    def add():
        nonlocal n
        n += 10000
    return add, lambda: n
model, DEFAULT, (add, count) = Model(), 7, counter()
@ka.kernel
def fill(out):
    out[ka.index()] = Planet.EARTH.mass + twice(10) + model.scale
@ka.with_source
def task():
    class Local:
        value = DEFAULT
    out = np.zeros(1, int)
    fill(ka.backend("debug"))(on := ka.asarray(ka.backend("debug"), out), ndrange=1)
    add()
    return on.item() + Local.value + Model().shift + count() + Planet["TERRA"].mass
"""


def test_what_cloudpickle_alone_would_lose_arrives(cell, python, tmp_path):
    (tmp_path / "task").write_bytes(pickle.dumps(cell(AWKWARD)["task"]))
    twice = "import pickle; print(*(pickle.load(open('task', 'rb'))() for _ in range(2)))"
    assert python(tmp_path, "-c", twice) == "11137 11137\n"


def test_loading_in_the_sender_leaves_its_classes_alone(cell):
    namespace = cell("class Step:\n    def size(self):\n        return SIZE\nSIZE = 1\nstep = Step()\n")
    loaded = pickle.loads(pickle.dumps(ka.with_source(namespace["step"].size)))
    namespace["SIZE"] = 2
    assert namespace["step"].size() == 2 and type(loaded.__wrapped__.__self__) is namespace["Step"]


@PICKLERS
def test_a_modules_markers_arrive(cell, pickler):
    text = "__kernel_library__ = True\n@ka.kernel\ndef refuse(out):\n    raise TypeError('not this')\n"
    with pytest.raises(ka.CompileError, match="not this"):
        stored(pickle.loads(pickler.dumps(cell(text)["refuse"])))


CHILD = """
import multiprocessing, pickle, numpy as np, kernelabstractions as ka
SCALE = 1
def scaled(i):
    return SCALE * i
@ka.kernel
def fill(out):
    out[ka.index()] = scaled(ka.index())
def make():
    global SCALE
    SCALE = 5
    return fill
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(make)(ka.backend("debug"))(out := ka.zeros(ka.backend("debug"), 3, int), ndrange=3)
    print(ka.to_numpy(out))
"""


def test_a_child_sends_its_own_globals_back(python, tmp_path):
    (tmp_path / "main.py").write_text(CHILD)
    assert python(tmp_path, "main.py") == "[ 0  5 10]\n"


METHOD = """
import dataclasses

@dataclasses.dataclass
class Model:
    rate: int

    def helper(self, i):
        return self.rate * i + Model.BASE

    @ka.kernel
    def fill(self, out):
        out[ka.index()] = self.helper(ka.index())

    BASE = 1
"""


def test_a_method_takes_the_source_of_its_class_along(cell, monkeypatch):
    data = cloudpickle.dumps(cell(METHOD)["Model"](5).fill)
    monkeypatch.delitem(linecache.cache, "<cell>")
    gc.collect()  # Or cloudpickle would find the class that it copied.
    assert stored(pickle.loads(data)) == [1, 6, 11]
