"""A solver answers problems and a judge marks them. Run it twice: the second run is free.

    uv run examples/solver_judge.py
    uv run examples/solver_judge.py my.jsonl --base-url http://localhost:11434/v1 --model llama3.2

Then ask for more --samples, change the --judge-prompt, or stop a run with Ctrl-C: the next run pays
only for the calls that are new, and `lmcache diff` says what changed. LMCACHE_STORE and
LMCACHE_POLICY choose the store and the policy.
"""

import argparse
import asyncio
import sys
from math import comb
from pathlib import Path
from statistics import mean

from pydantic import BaseModel, Field, ValidationError, field_validator
from pydantic_core import from_json
from rich.console import Console
from rich.progress import track
from stand_ins import guessing_lm

from lmcache import Lm, LmError, ParseError, Role, Runtime, SamplingOptions, scope
from lmcache.providers import OpenAiLm

SOLVER_PROMPT = "Solve the problem in a few short steps. End with the answer as a number."
JUDGE_PROMPT = 'Does the solution end in the expected answer? Reply as JSON: {"correct": boolean}.'


class Problem(BaseModel, coerce_numbers_to_str=True, str_strip_whitespace=True):
    question: str = Field(min_length=1)
    answer: str = Field(min_length=1)

    @field_validator("answer", mode="before")
    @classmethod
    def whole_number(cls, answer: object) -> object:
        """A table's export writes 84 as 84.0, which must not change the judge's prompt."""
        return int(answer) if isinstance(answer, float) and answer.is_integer() else answer


class Verdict(BaseModel):
    correct: bool


Marked = list[tuple[str, bool | None]]  # Each solution, and its verdict if that could be read.


def make_roles(lm: Lm, model: str, judge_prompt: str, max_tokens: int) -> dict[str, Role]:
    varied = SamplingOptions(temperature=0.8, max_output_tokens=max_tokens)
    steady = SamplingOptions(temperature=0, max_output_tokens=max_tokens)
    return {
        "solver": Role(lm, model, system=SOLVER_PROMPT, sampling=varied, max_concurrency=4),
        "judge": Role(lm, model, system=judge_prompt, sampling=steady, max_concurrency=4),
    }


async def solve(run: Runtime, number: int, problem: Problem, samples: int) -> Marked:
    with scope(label=f"problem {number}"):  # lmcache diff lists changed answers by this.
        drafts = await run["solver"].samples(problem.question, samples)
        solutions = [draft.value.text for draft in drafts]
        verdicts = await asyncio.gather(*(judge(run, problem, each) for each in solutions))
    return list(zip(solutions, verdicts, strict=True))


async def judge(run: Runtime, problem: Problem, solution: str) -> bool | None:
    expected = problem.answer.rpartition("####")[2].strip()  # GSM8K's working comes before this.
    prompt = f"Problem: {problem.question}\nSolution: {solution}\nExpected answer: {expected}"
    try:
        return (await run["judge"].parse(prompt, Verdict)).value.correct
    except ParseError:  # This outcome is cached too, so a rerun cannot improve the score.
        return None


async def evaluate(run: Runtime, problems: list[Problem], samples: int) -> list[Marked]:
    async with run:
        tasks = [asyncio.create_task(solve(run, *each, samples)) for each in enumerate(problems, 1)]
        bar = Console(stderr=True)
        try:
            for task in track(asyncio.as_completed(tasks), "Solving", len(tasks), console=bar):
                await task
        finally:  # After an error or Ctrl-C, start nothing more.
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return [task.result() for task in tasks]


def pass_at(k: int, marked: Marked) -> float:
    """The chance that k of these solutions, drawn at random, include a correct one."""
    wrong = sum(not verdict for _, verdict in marked)
    return 1 - comb(wrong, k) / comb(len(marked), k)


def print_scores(results: list[Marked], samples: int) -> None:
    scores = [mean(pass_at(k, marked) for marked in results) for k in range(1, samples + 1)]
    print(f"Problems: {len(results)}, samples of each: {samples}")
    print(f"Accuracy, by the judge: {scores[0]:.1%}")
    print(", ".join(f"pass@{k} {score:.1%}" for k, score in enumerate(scores, 1)))
    if unreadable := sum(verdict is None for marked in results for _, verdict in marked):
        print(f"Unreadable verdicts, counted as wrong: {unreadable}")


def read_problems(path: Path) -> list[Problem]:
    problems = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                problems.append(Problem.model_validate(from_json(text, allow_inf_nan=False)))
        except ValueError as error:
            why = str(error).replace("line 1 ", "")
            if isinstance(error, ValidationError):
                first = error.errors()[0]
                why = ": ".join([*map(str, first["loc"]), first["msg"]])
            shape = '{"question": "...", "answer": "..."}, as JSON in UTF-8'
            raise ValueError(f"{path}, line {number}: {why}; each line is {shape}") from None
    if not problems:
        raise ValueError(f"{path} has no problems in it")
    return problems


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, own = parser.add_argument, Path(__file__).with_name("problems.jsonl")
    add("problems", nargs="?", type=Path, default=own, help="JSON Lines of question and answer")
    add("--base-url", help="a server that speaks OpenAI's Chat Completions; it may charge you")
    add("--model", help="the model to ask there")
    add("--samples", type=int, default=3, help="solutions to each problem (default: 3)")
    add("--max-tokens", type=int, default=512, help="the longest answer (default: 512)")
    add("--judge-prompt", default=JUDGE_PROMPT, help="the judge's instructions")
    add("--show", action="store_true", help="print each solution and its verdict")
    add("--name", help="record the run under this name, such as baseline")
    add("--replay", metavar="RUN", help="give that run's answers again, offline")
    add("--no-cache", action="store_true", help="read and store nothing")
    args = parser.parse_args()
    if bool(args.base_url) != bool(args.model):
        parser.error("give both --base-url and --model, or neither for the offline stand-in")
    if min(args.samples, args.max_tokens) < 1:
        parser.error("--samples and --max-tokens take a number from 1 up")
    return args


def main() -> None:
    args = read_arguments()
    try:
        problems = read_problems(args.problems)
        lm = OpenAiLm(args.base_url) if args.base_url else guessing_lm()
        roles = make_roles(lm, args.model or "stand-in", args.judge_prompt, args.max_tokens)
        enabled = False if args.no_cache else None
        run = Runtime(roles, name=args.name, replay=args.replay, enabled=enabled)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    if not args.base_url:
        print("This is an offline stand-in that guesses. For a model, give --base-url and --model.")
    try:
        results = asyncio.run(evaluate(run, problems, args.samples))
        for number, marked in enumerate(results if args.show else [], 1):
            for solution, verdict in marked:
                print(f"{number}. correct={verdict} {solution!a}")
        print_scores(results, args.samples)
    except (LmError, ImportError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. Run it again, and what is cached so far is free.", file=sys.stderr)
        sys.exit(130)
    finally:
        print(f"\n{run.report()}")


if __name__ == "__main__":
    main()
