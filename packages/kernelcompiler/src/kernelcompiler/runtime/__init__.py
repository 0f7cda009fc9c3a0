"""What backends share at run time."""
