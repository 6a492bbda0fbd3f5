"""Print the tables of doc/performance.md; `--save` rewrites them, and the figure."""

import argparse
import warnings
from pathlib import Path

from benchmarks import (
    figure,
    hmm_fits,
    hmm_passes,
    machine,
    mixture_defaults,
    mixture_steps,
    small_work,
)
from benchmarks.data import ReferenceDataAbsent

RESULTS = Path(__file__).parent / "results"
SUITES = {
    suite.__name__: suite
    for suite in (
        mixture_steps.mixture_iterations,
        mixture_steps.mixture_random_shapes,
        mixture_steps.mixture_pomegranate,
        mixture_steps.mixture_interfaces,
        mixture_steps.mixture_float32,
        mixture_defaults.mixture_default_fits,
        mixture_defaults.mixture_acceleration,
        mixture_defaults.mixture_features,
        mixture_defaults.mixture_imputation,
        hmm_passes.hmm_passes,
        hmm_passes.hmm_random_shapes,
        hmm_fits.hmm_fits,
        hmm_passes.hmm_interfaces,
        small_work.one_row,
        small_work.start_up,
        machine.scaling,
        machine.shares_of_peak,
    )
}


def lines(rows):
    """Yield a Markdown table's lines as its rows come."""
    for number, row in enumerate(rows):
        if not number:
            yield f"| {' | '.join(row)} |\n|{' --- |' * len(row)}"
        yield f"| {' | '.join(map(str, row.values()))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
    parser.add_argument("--save", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite is called {', '.join(unknown)}; see --help")
    warnings.simplefilter("ignore")  # fits are cut short on purpose
    for name in arguments.suites or SUITES:
        print(f"\n{name}")
        table = []
        try:
            for line in lines(SUITES[name]()):
                print(line, flush=True)
                table.append(line + "\n")
        except ReferenceDataAbsent:
            print("The rest is skipped: it needs the reference data in ../shared/data.")
            continue
        if arguments.save:
            (RESULTS / f"{name}.md").write_text("".join(table), "utf-8")
    if arguments.save:
        figure.draw(RESULTS)


main()
