"""Times every probity command beside the best peer that Debian has. Run `python3 -m benchmarks.timing --help`."""
