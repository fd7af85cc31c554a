"""Gives Moorage and other agents the same work, against the same scripted model, and prints their figures.

| Module | Job |
|---|---|
| `install` | The pinned versions of the other agents, and their installation |
| `agents` | How each agent is configured and started |
| `workloads` | The work, and the samples that each piece of it yields |
| `rig`, `processes` | One agent with its model and its folders; what /proc says of its processes |
| `worker` | The process that runs one workload on one agent, in namespaces of its own |
| `report` | The tables |
"""
