"""A live torchtitan config as the TOML that `predict` and `plan` read."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

# The sections that bear on time or memory.
SECTIONS = "model training parallelism activation_checkpoint compile optimizer quantize float8 debug".split()


@contextlib.contextmanager
def as_launch_file(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    config = options.get("launch")
    sections = fields_of(config)
    if sections is None or set(sections) == {"name", "text"}:
        yield options
    elif "model_type" in sections or hasattr(config, "model_type"):
        yield {"model": config} | {name: value for name, value in options.items() if name != "launch"}
    else:
        settings = dict(flattened("", {name: sections.get(name) for name in SECTIONS}))
        settings |= renamed(sections, settings)
        text = "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items() if value is not None)
        yield options | {"launch": {"name": "the torchtitan config.toml", "text": text}}


def fields_of(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    return value.to_dict() if hasattr(value, "to_dict") else None


def flattened(prefix: str, fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if (inner := fields_of(value)) is not None:
            yield from flattened(f"{prefix}{name}.", inner)
        elif is_plain(value):
            yield f"{prefix}{name}", value


def is_plain(value: Any) -> bool:
    return all(map(is_plain, value)) if isinstance(value, (list, tuple)) else isinstance(value, (str, int, float))


def renamed(sections: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """The settings of 0.3 and 0.4, under the names of 0.2.2. A config of 0.4 names no flavor, and so needs `model=`."""
    older: dict[str, Any] = {}
    if spec := sections.get("model_spec"):
        older |= {"model.name": spec.name, "model.flavor": spec.flavor}
    for name in ("activation_remat", "activation_checkpoint"):
        if name in sections and "activation_checkpoint.mode" not in settings:
            kind = type(sections[name]).__qualname__
            mode = "none" if sections[name] is None else "full" if "Full" in kind else "selective"
            older |= {"activation_checkpoint.mode": mode, "activation_checkpoint.selective_ac_option": "op"}
    if (regions := getattr(sections.get("model"), "local_compile_regions", None)) is not None:
        older["compile.enable"] = bool(regions)
    if tokens := settings.get("training.max_context_length"):
        size = settings["training.num_tokens_per_microbatch_per_dp_rank"] // tokens
        has_pipeline = settings.get("parallelism.pipeline_parallel_degree", 1) > 1
        older |= {
            "training.seq_len": tokens,
            "training.local_batch_size": size * (settings["parallelism.num_pp_microbatches"] if has_pipeline else 1),
            "training.global_batch_size": settings["training.num_tokens_per_train_step"] // tokens,
            "parallelism.pipeline_parallel_microbatch_size": size,
        }
    return older
