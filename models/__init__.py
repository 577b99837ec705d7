"""The positioning algorithms, as batch functions over arrays with explicit state. No network I/O."""
