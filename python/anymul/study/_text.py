"""A causal language model from Hugging Face, a text as windows of its tokens, and their score."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from anymul.study._batches import Batch, Mask, picked

_DEFAULT_CONTEXT = 1024
_TOKENS_PER_BATCH = 4096  # Each has a row of logits as long as the vocabulary.
_CHARACTERS_PER_READ = 2**21
_PROBE_TOKENS = 8
_LEAK = 1e-3  # Beside what a token does to its own logits. Less than this may be rounding.


def language_model(name: str) -> nn.Module:
    import transformers

    try:
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True
        )
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(
            f"a text needs the Hugging Face name or folder of a causal language model: {cause}"
        ) from None
    if missing := loading["missing_keys"]:
        raise ValueError(f"{name} is no whole language model: it has no weights for {min(missing)}")
    loaded: nn.Module = model
    return loaded


def _tokenizer(name: str) -> Any:
    import transformers

    advice = f"{name} has no tokenizer that loads: save one beside the model"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise ValueError(f"{advice}. {error}") from None
    if tokenizer.vocab_size <= len(tokenizer.all_special_ids):  # Some kinds load without files.
        raise ValueError(advice)
    return tokenizer


def log_likelihood(outputs: Any, tokens: Tensor) -> Tensor:
    """Of each window, the mean over all its tokens but the first."""
    windows = zip(getattr(outputs, "logits", outputs), tokens, strict=True)
    losses = [nn.functional.cross_entropy(logits[:-1].float(), ids[1:]) for logits, ids in windows]
    return -torch.stack(losses)


def _context(wanted: int | None, config: Any) -> int:
    longest = getattr(config.get_text_config(), "max_position_embeddings", None)
    if wanted is None:
        return min(_DEFAULT_CONTEXT, longest or _DEFAULT_CONTEXT)
    if wanted < 2 or (longest and wanted > longest):
        raise ValueError(f"the context is {wanted}, but the model takes 2 to {longest} tokens")
    return wanted


class Text:
    """Whole windows that do not overlap. Each is one sample, and its own target."""

    def __init__(
        self, path: Path, model: nn.Module, context: int | None, limit: int | None
    ) -> None:
        config: Any = getattr(model, "config", None)
        if not getattr(config, "name_or_path", None):
            raise ValueError(
                f"{path} is read as a text, which needs a model from Hugging Face's "
                "from_pretrained: its name or folder also gives the tokenizer"
            )
        config.use_cache = False
        self._path, self._limit = path, limit
        self._tokenizer = _tokenizer(config.name_or_path)
        self.context = _context(context, config)
        self.most_per_batch = max(_TOKENS_PER_BATCH // self.context, 1)
        self.count: int | None = None
        self.is_repeatable = True
        _check_causal(model, min(self.context, _PROBE_TOKENS))

    def read(self, chosen: Mask | None = None) -> Iterator[Batch]:
        return self._all() if chosen is None else picked(self._all(), chosen)

    def _all(self) -> Iterator[Batch]:
        tokens, windows = torch.zeros(0, dtype=torch.int64), 0
        for number, piece in enumerate(self._pieces()):
            new = self._tokenizer(piece, add_special_tokens=number == 0, verbose=False).input_ids
            tokens = torch.cat([tokens, torch.tensor(new, dtype=torch.int64)])
            whole = len(tokens) // self.context
            if self._limit is not None:
                whole = min(whole, self._limit - windows)
            ids, tokens = tokens[: whole * self.context], tokens[whole * self.context :]
            ids = ids.view(whole, self.context)
            yield Batch.of(({"input_ids": ids}, ids))
            if (windows := windows + whole) == self._limit:
                return

    def _pieces(self) -> Iterator[str]:
        """A tokenizer needs a hundred times the memory of its text. Pieces end with a line."""
        try:
            with self._path.open(encoding="utf-8-sig") as file:
                while piece := file.read(_CHARACTERS_PER_READ):
                    yield piece + file.readline(_CHARACTERS_PER_READ)
        except UnicodeDecodeError:
            raise ValueError(f"{self._path}: expected a text in UTF-8") from None


def _check_causal(model: nn.Module, length: int) -> None:
    """An encoder such as BERT loads as a language model too, but sees what it is to predict."""
    ids = torch.arange(length, device=next(model.parameters()).device).repeat(2, 1)
    ids[1, -1] += 1
    outputs = model(input_ids=ids)
    if not hasattr(outputs, "logits") or outputs.logits.shape[:2] != ids.shape:
        raise ValueError("a text needs a language model, which gives logits for each token")
    gaps = (outputs.logits[0] - outputs.logits[1]).abs().amax(1)
    rounding = 4 * torch.finfo(outputs.logits.dtype).eps * outputs.logits.abs().max()
    if gaps[:-1].max() > max(_LEAK * gaps[-1], rounding):
        raise ValueError("the model looks at later tokens, so it has no perplexity")
