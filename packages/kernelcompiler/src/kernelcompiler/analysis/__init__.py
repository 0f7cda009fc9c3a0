"""What passes and writers can learn about a kernel. An analysis changes nothing."""
