"""The MCP server, as an agent meets it: the official client, over the standard streams of `optiml mcp`."""

import asyncio
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from tests.test_asking import REPLY, SOURCE

MAIN = """int main() {
    float *x, *y;
    cudaMalloc(&x, 1 << 16), cudaMalloc(&y, 1 << 16), cudaMemset(x, 1, 1 << 16);
    run(x, y, 128, 128);
}
"""


async def converse(run_dir):
    command = StdioServerParameters(command=sys.executable, args=["-m", "optiml", "mcp"], env=dict(os.environ))
    sized = {"args": {"rows": 2048, "cols": 2048}, "device": "cpu"}
    reports = []

    async def report(progress, total, message):
        reports.append(message)

    async with Client(command) as client:

        async def call(tool, **arguments):
            answer = await client.call_tool(tool, arguments, progress_callback=report)
            return answer.content[0].text if answer.is_error else answer.structured_content

        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["check", "profile", "predict", "optimize", "ask", "tell"]

        profile = await call("profile", source=SOURCE, **sized)
        assert (profile["evidence"], profile["diagnosis"]["bottlenecks"][0]["kind"]) == ("predicted", "uncoalesced")
        wrong = await call("check", original=SOURCE, candidate=SOURCE.replace("2 * x", "3 * x"), **sized)
        assert wrong["status"] == "failed"
        flat = REPLY.split("```cuda")[1].strip("`\n")
        forecast = await call("predict", original=SOURCE, candidates=[flat], args=sized["args"])
        assert forecast["predictions"][0]["speedup"] > 1

        begun = await call("optimize", source=SOURCE, run_dir=run_dir, candidates=1, **sized)
        assert begun["prompts"] == (await call("ask", run_dir=run_dir))["prompts"]
        (id,) = begun["prompts"]
        again = await call("tell", run_dir=run_dir, replies={id: "Strategy: Nothing\nI see no way."})
        assert (again["stop_reason"], again["source"]) == ("candidates", SOURCE)
        assert (again["prompts"], again["replies"][id]["verdict"]) == ({}, "failed")

        project = Path(run_dir).with_name("project")
        project.mkdir()
        (project / "main.cu").write_text(SOURCE + MAIN)
        application = {"source": str(project), "build": "nvcc main.cu -o app", "run": "./app", "device": "cpu"}
        begun = await call("optimize", run_dir=f"{run_dir}-2", candidates=1, **application)
        assert (begun["kernels"][0]["kernel"], begun["diff"], len(begun["prompts"])) == ("scale", "", 1)
        (kernel,) = (await call("profile", **application))["kernels"]
        assert (kernel["share"], kernel["profile"]["launches"][0]["block"]) == (1, [64, 1, 1])

        assert "Did you mean `entry`" in await call("profile", source=SOURCE, task={"entri": "run"})
        assert "is not open" in await call("tell", run_dir=run_dir, replies={"999": "Hello"})
    assert reports and all(reports)


def test_an_agent_can_use_every_tool(tmp_path):
    asyncio.run(converse(str(tmp_path / "run")))
