"""Argument parsing and table output that the benchmark programs share."""

import argparse


def parse_row_filter(program_name, description):
    """Parses `[FILTER ...]` from the command line, and returns a predicate that selects rows by their label."""
    parser = argparse.ArgumentParser(prog=f"python -m {program_name}", description=description)
    help_text = "run only the rows whose label contains one of these strings, ignoring case (default: all rows)"
    parser.add_argument("filters", nargs="*", metavar="FILTER", help=help_text)
    filters = parser.parse_args().filters
    return lambda label: not filters or any(text.lower() in label.lower() for text in filters)


def parse_scenario_names(program_name, description, available_names, default_names):
    """Parses `[SCENARIO ...]` from the command line."""
    parser = argparse.ArgumentParser(prog=f"python -m {program_name}", description=description)
    help_text = f"the scenarios to run (default: {' '.join(default_names)})"
    parser.add_argument("scenarios", nargs="*", choices=list(available_names), help=help_text)
    return parser.parse_args().scenarios or list(default_names)


def print_row(*columns):
    print("|", " | ".join(columns), "|", flush=True)


def print_header(*columns):
    print_row(*columns)
    print_row(*["---"] * len(columns))
