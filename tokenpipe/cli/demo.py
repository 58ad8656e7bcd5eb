"""tokenpipe demo"""

from pathlib import Path
from typing import Any

import click

from tokenpipe.cli import parameters
from tokenpipe.cli.printing import examples

PROMPTS = ["the value of the", "if the object is", "an exception is"]

_USUAL_FILE = Path("tokenpipe-demo.pt")


@click.command(epilog=examples("demo", 'demo corpus.txt --prompt "once upon"'))
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@parameters.reads_text
@click.option("--steps", default=600, show_default=True, type=click.IntRange(1), help="Training steps.")
@click.option("--prompt", "prompts", multiple=True, help="A text to continue; may be repeated.")
@click.option(
    "--out",
    default=_USUAL_FILE,
    show_default=True,
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="The TorchScript file to write.",
)
@parameters.force
def demo(file: Path | None, steps: int, prompts: tuple[str, ...], out: Path, force: bool, **how: Any) -> None:
    """Train a small language model, save it with its tokenizer inside, and predict from a string.

    It learns from FILE, one text a line, or else from the Python reference that ships with Python.
    """
    from tqdm import tqdm

    from tokenpipe.cli import language_model
    from tokenpipe.readers import read_texts

    if file is None and (given := [name for name, value in how.items() if value is not None]):
        raise click.UsageError(f"--{given[0]} needs a FILE.")
    if not out.parent.is_dir():
        raise click.BadParameter(f"The folder {out.parent} does not exist.", param_hint="--out")
    parameters.check_replaceable(out, force or out == _USUAL_FILE)  # that one is an earlier demo's
    texts = [text for text in read_texts(file, **how) if text.strip()] if file else language_model.python_reference()
    model = language_model.LanguageModel.for_texts(texts)
    click.echo(f"{len(texts):,} texts, {model.pairs.tokenizer.vocab_size:,} tokens in the vocabulary")

    recent = []
    with tqdm(language_model.train(model, texts, steps), total=steps, unit="step", disable=None, leave=False) as bar:
        for step, loss in enumerate(bar, 1):
            recent.append(loss)
            if step in (1, steps) or step % max(steps // 10, 1) == 0:
                bar.write(f"step {step:4}  loss {sum(recent) / len(recent):.2f}")
                recent.clear()

    reloaded = language_model.save_and_reload(model, out)
    click.echo(f"Saved {out}, which needs only PyTorch: torch.jit.load(path).complete(text, 8)")
    openings = [" ".join(text.split()[:3]) for text in texts[:: len(texts) // 3 + 1]]
    for prompt in prompts or (openings if file else PROMPTS):
        click.echo(f"  {prompt!r} -> {reloaded.complete(prompt, 8)!r}")
