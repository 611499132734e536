"""Speed and memory of skunsup beside the fastest other libraries. See README.md."""
