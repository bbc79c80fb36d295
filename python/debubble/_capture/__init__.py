"""Runs a distributed PyTorch script on the CPU, and records what it communicates.

`debubble capture` calls `launcher.main` in the user's Python. It forks a process for each rank, and prints the program.

| Module | Job |
| --- | --- |
| `launcher`, `mailbox`, `program` | The parent: its processes, the data between ranks, and the program that it prints |
| `rank` | Runs the script in one rank, and says how it ended |
| `recorder`, `source` | A rank's log, its streams and events, and the script's lines |
| `groups`, `communicator`, `operators` | Process groups; where NCCL or gloo would queue a call; what each call computes |
| `tensors`, `cuda` | CPU tensors that pass for CUDA tensors, and the rest of `torch.cuda` |
| `function`, `call` | Capturing a function in place of a script |

Nothing here decides a verdict: the checker does, from the program.
"""
