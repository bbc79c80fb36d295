"""The commands. Their options come from `debubble-api`, and scripts/write-stubs writes `_commands.pyi` from them."""

from ._capture.function import as_script
from ._functions import Command, always_saved
from ._torchtitan import as_launch_file

simulate = Command("simulate", "Checks a schedule, times it, and draws its timeline.", "schedule").function()
check = Command("check", "Proves a schedule safe, or shows why it is not.", "schedule", can_redraw=True).function()
export = Command(
    "export", "Writes a schedule in another format. Without `output`, that is its `text`.", "schedule"
).function()
compare = Command("compare", "Ranks every built-in pipeline that fits the shape.", can_redraw=True).function()
search = Command(
    "search", "Finds the fastest schedule within a memory limit.", "schedule", is_argument_required=False
).function()
import_ = Command("import", "Makes a latency table from PyTorch profiler traces.", "traces").function()
profile = Command("profile", "Measures a latency table on the GPU.").function()
plot = Command("plot", "Summarises and draws a table, a replay or a validation.", "file", can_redraw=True).function()
replay = Command(
    "replay", "Runs a schedule on the GPU, and compares that with the simulation.", "schedule", adapt=always_saved
).function()
validate = Command(
    "validate", "Replays a fixed suite, and says how far to trust the simulation on this GPU."
).function()
predict = Command(
    "predict",
    "Predicts a whole training job: its step time, throughput and memory.",
    "launch",
    is_argument_required=False,
    can_redraw=True,
    adapt=as_launch_file,
).function()
plan = Command(
    "plan",
    "Finds the best parallel layouts for a model and a cluster, with their launch flags.",
    "launch",
    is_argument_required=False,
    can_redraw=True,
    adapt=as_launch_file,
).function()
diagnose = Command(
    "diagnose", "Says why a real job's step was slow, and what each cause costs.", "traces", can_redraw=True
).function()
capture = Command(
    "capture",
    "Records what a script or a function communicates, with no GPU, and checks it. A function gets `args` as they are.",
    "script",
    adapt=as_script,
).function()
