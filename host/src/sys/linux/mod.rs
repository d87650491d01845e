//! Linux system calls, /proc and /sys.
