// Twenty sessions talk at once while the sidecar is killed at random. Then every message is checked.
// usage: .venv/bin/python benchmarks/run.py --soak
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { corpus } from "./corpus.mjs";
import { loadHost, sidecar } from "./host.mjs";

const [SESSIONS, MESSAGES, KILLS] = [20, 100_000, 200];
const { entry, seed, state, python, vocabulary } = JSON.parse(process.argv[2]);
const host = await loadHost(entry, { state, window: 32_000 });
const text = corpus("tools", seed, vocabulary);
const sessions = Array.from({ length: SESSIONS }, (_, n) => host.session(`soak${n}`));
const total = () => sessions.reduce((sum, { count }) => sum + count, 0);
const lcm = (...args) => execFileSync(python, ["-m", "lossless_claw", ...args], { encoding: "utf8" });
const figures = { turns: 0, fellBack: 0, longestWaitMs: 0, kills: 0, memoryMb: [] };

// The kills fall in the first four fifths, so that one process then lives long enough to show its memory.
const allowed = () => (figures.kills < KILLS ? ((figures.kills + 1) / KILLS) * MESSAGES * 0.8 : MESSAGES);

async function talk(session) {
  while (total() < MESSAGES) {
    await sleep(Math.random() * 200);
    if (total() >= allowed()) {
      await session.hook("assemble", { messages: [], tokenBudget: 32_000 }); // only use restarts the sidecar
      continue;
    }
    const { context, waited } = await session.turn(text.turn(), { commit: Math.random() > 0.05 }); // a throw ends the run
    figures.turns++;
    figures.fellBack += !context.systemPromptAddition;
    figures.longestWaitMs = Math.max(figures.longestWaitMs, Math.round(waited));
  }
}

async function kill() {
  while (figures.kills < KILLS) {
    while (!sidecar()) await sleep(100);
    await sleep(Math.random() * 2200);
    const pid = sidecar()?.pid;
    if (pid) figures.kills += process.kill(pid, "SIGKILL");
    process.stderr.write(`\r${figures.kills} kills, ${total()} messages`);
  }
  for (let mark = 0.84; total() < MESSAGES; await sleep(200)) {
    if (total() > mark * MESSAGES && sidecar()) {
      mark += 0.03;
      figures.memoryMb.push(Math.round(sidecar().mb));
    }
  }
}

await Promise.all([kill(), ...sessions.map(talk)]);
for (let tries = 0; tries < 60 && JSON.parse(lcm("status", "--json")).messages < total(); tries++) await sleep(1000);
for (const [n, { transcript }] of sessions.entries()) {
  const child = spawn(python, ["-m", "lossless_claw", "export", `soak${n}`]);
  const exported = await Array.fromAsync(createInterface(child.stdout));
  assert.deepEqual(exported.slice(1), transcript.lines(1, transcript.length));
}
lcm("verify");
await host.stop();
console.log(`None lost or doubled of ${total()} messages.`, figures);
process.exit(0);
