"""`sergent eval` and `sergent case`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sergent_harness.cli import options
from sergent_harness.cli.terminal import FAILED, console, fail, plain, say, say_json, section
from sergent_harness.errors import InputError

if TYPE_CHECKING:
    from sergent_harness.evals.runner import Evaluation


def evaluate(
    run_name: options.RunName,
    cases_file: Annotated[Path, typer.Argument(metavar="CASES", help="A JSON file of cases.")],
    only: Annotated[
        str, typer.Option(metavar="TEXT", help="Only the cases whose name contains this.")
    ] = "",
    cache: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where the model's replies are cached.")
    ] = Path(".sergent-cache"),
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Ask the model, and use no cache folder.")
    ] = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Call no model: an uncached reply fails its case.")
    ] = False,
    concurrency: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many cases to run at once.")
    ] = 8,
    min_pass_rate: Annotated[
        float,
        typer.Option(
            min=0, max=1, metavar="RATE", help="Exit with 1 if a smaller share of the cases pass."
        ),
    ] = 1.0,
    model: options.Model = None,
    record: options.Record = None,
    as_json: options.AsJson = False,
) -> None:
    """Run a file of eval cases, and report which pass."""
    from sergent_harness.evals import runner
    from sergent_harness.evals.cases import load_cases

    cases = [case for case in load_cases(cases_file) if only in case.name]
    if not cases:
        raise InputError(f"No case in {cases_file} has {only!r} in its name.")
    run, spending = options.load_run(run_name, model), options.Spending()
    with options.recording(record) as observers, options.user_prints_to_stderr():
        evaluation = runner.evaluate(
            run,
            cases,
            cache=None if no_cache else cache,
            offline=offline,
            concurrency=concurrency,
            observers=[*observers, spending],
        )
    (_print_json if as_json else _print_table)(evaluation, spending)
    raise typer.Exit(0 if evaluation.pass_rate >= min_pass_rate else FAILED)


def _print_json(evaluation: "Evaluation", spending: options.Spending) -> None:
    cases: list[dict[str, Any]] = [
        {
            "name": verdict.case.name,
            "passed": verdict.passed,
            "problems": verdict.problems,
            "run_id": verdict.result.run_id,
            "status": verdict.result.status,
            "usage": options.usage_json(verdict.usage),
        }
        for verdict in evaluation.verdicts
    ]
    say_json({"pass_rate": evaluation.pass_rate, "spent": spending.as_json(), "cases": cases})


def _print_table(evaluation: "Evaluation", spending: options.Spending) -> None:
    from rich.table import Column, Table

    from sergent_harness.records.totals import counted, dollars, token_count, total_text

    figures = Column("Tokens", justify="right"), Column("Cost", justify="right")
    table = Table(Column("Case", overflow="fold"), "Result", *figures, box=None, pad_edge=False)
    verdicts = evaluation.verdicts
    for verdict in verdicts:
        table.add_row(
            plain(verdict.case.name),
            plain("pass", "green") if verdict.passed else plain("FAIL", "bold red"),
            token_count(verdict.usage.input_tokens, verdict.usage.output_tokens),
            dollars(verdict.usage.cost),
        )
    console().print(table)
    for verdict in verdicts:
        section(verdict.case.name, *verdict.problems)
    passed = sum(verdict.passed for verdict in verdicts)
    say(f"\n{passed} of {len(verdicts)} passed ({evaluation.pass_rate:.0%}).")
    spent, known = spending.usage, spending.known.cost
    cost = total_text(dollars(known), known, spent.cost is None)
    say(f"{counted(spent.calls, 'call')}, {spent.cached_calls} cached. Spent: {cost}")


def case(
    file: options.File,
    run_id: options.RunId,
    to: Annotated[Path, typer.Option(metavar="CASES", help="The file of cases to add it to.")],
    name: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The case's name. By default, the Run ID.")
    ] = None,
    with_replies: Annotated[
        bool,
        typer.Option(
            "--with-replies", help="Keep the model's replies, so that the case calls no model."
        ),
    ] = False,
    scene_file: options.BaseScene = None,
) -> None:
    """Save a recorded Run as an eval case that expects what the Run did."""
    from sergent_harness.evals.cases import add_case
    from sergent_harness.evals.from_record import remarks_on
    from sergent_harness.files import ChangedMeanwhile

    recorded = options.load_recorded(file, run_id)
    try:
        added = add_case(to, recorded, name=name, scene_file=scene_file, with_replies=with_replies)
    except ChangedMeanwhile:
        fail(f"{to} changed meanwhile, and is left as it is. Try again.", FAILED)
    say(f'Added {added.name!r} to {to}. If the Run went wrong, correct its "expect".')
    for remark in remarks_on(recorded, with_replies):
        say(remark)
