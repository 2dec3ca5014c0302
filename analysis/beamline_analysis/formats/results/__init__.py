"""The result file and the exports."""
