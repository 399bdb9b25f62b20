// The bridge with a real sidecar under the stand-in host. tests/test_bridge.py runs each scenario in its own process.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { descendants, loadHost, sidecar, textOf } from "../../benchmarks/host.mjs";

const [scenario, python, state] = process.argv.slice(2);
const bridge = path.resolve(import.meta.dirname, "../../node-bridge");
const database = path.join(state, "lcm.db");
const load = (options) => loadHost(path.join(bridge, "index.ts"), { state, window: 32_000, ...options });
const lcm = (...args) => execFileSync(python, ["-m", "lossless_claw", ...args], { encoding: "utf8", maxBuffer: 1e9 });
const sql = (text) =>
  execFileSync(python, [
    "-c",
    "import apsw, sys; apsw.Connection(sys.argv[1]).execute(sys.argv[2]).fetchall()",
    database,
    text,
  ]);
const stored = () =>
  lcm("export")
    .split("\n")
    .filter((line) => line.includes('"type":"message"')).length;
const say = (text) => [
  { role: "user", content: text, timestamp: Date.now() },
  { role: "assistant", content: [{ type: "text", text: `re: ${text}` }], timestamp: Date.now() },
];
const isOurs = ({ context }) => Boolean(context.systemPromptAddition);

async function until(check) {
  for (let tries = 0; !(await check()); tries++) {
    assert(tries < 1200, `never came about: ${check}`);
    await sleep(100);
  }
}

/** The agent keeps answering from a history that fits, and the cause is logged once. */
async function fallsBack(host, cause) {
  const session = host.session("s");
  for (let n = 0; n < 40; n++) {
    const turn = await session.turn(say(`${n} ${"word ".repeat(300)}`));
    assert(!isOurs(turn));
    assert(turn.context.messages.map(textOf).join("").length < 16_000 * 3.2);
    assert(
      !n ||
        (turn.context.messages[0].role === "user" && textOf(turn.context.messages.at(-1)).startsWith(`re: ${n - 1} `)),
    );
  }
  assert.equal(host.warnings.length, 1, host.warnings.join("\n"));
  assert.match(host.warnings[0], cause);
  assert.match(await session.tool("lcm_grep", { pattern: "x" }), cause);
  assert((await session.hook("compact", { force: true })).compacted && host.delegated);
  return session;
}

async function recovers(session) {
  await until(async () => isOurs(await session.turn(say("again"))));
  assert.equal(stored(), session.count);
  lcm("verify");
}

const scenarios = {
  async "a stop while the sidecar starts"() {
    const host = await load();
    await host.stop();
    await host.start();
    await recovers(host.session("s"));
    await host.stop();
    await sleep(500);
    assert.equal(sidecar(), undefined);
  },

  async "a bad setting"() {
    const host = await load({ config: { contextThreshold: "lots", retiredKey: 1 } });
    const session = await fallsBack(host, /contextThreshold is 'lots'.*above 0/);
    await host.stop();
    await host.start({ retiredKey: 1 });
    await recovers(session);
    assert.equal(host.warnings.filter((line) => /no effect: retiredKey/.test(line)).length, 1);
  },
  async "a missing Python"() {
    await fallsBack(await load({ config: { python: "/nowhere/python" } }), /\/nowhere\/python.*LCM_PYTHON/);
  },
  async "an unwritable path"() {
    fs.writeFileSync(path.join(state, "file"), "");
    await fallsBack(
      await load({ config: { databasePath: path.join(state, "file", "lcm.db") } }),
      /not writable.*LCM_DATABASE_PATH/,
    );
  },
  async "a copied plugin"() {
    fs.cpSync(bridge, path.join(state, "copy"), { recursive: true });
    await fallsBack(await load({ rootDir: path.join(state, "copy") }), /lcm setup/);
  },
  async "a damaged database"() {
    fs.writeFileSync(database, "not a database ".repeat(500));
    await fallsBack(await load(), /damaged.*lcm restore/);
    assert.equal(fs.readFileSync(database, "utf8"), "not a database ".repeat(500));
  },
  async "a kill at any moment"() {
    const session = (await load()).session("s");
    for (let n = 0; n < 6; n++) {
      await until(async () => isOurs(await session.turn(say("before"))));
      session.append(Array.from({ length: 300 }, (_, at) => say(`${n} ${at}`)).flat());
      const { pid } = sidecar();
      await Promise.all([session.turn(say("during")), sleep(n * 6).then(() => process.kill(pid, "SIGKILL"))]);
    }
    await recovers(session);
    assert.match(lcm("status"), /SIGKILL/);
  },
  async "a stuck sidecar"() {
    const session = (await load()).session("s");
    await session.turn(say("before"));
    const { pid } = sidecar();
    process.kill(pid, "SIGSTOP");
    assert.equal((await session.turn(say("during"))).context.messages.length, 2);
    process.kill(pid, "SIGCONT");
    await recovers(session);
  },
  async "a locked database"() {
    const host = await load();
    const session = host.session("s");
    await session.turn(say("before"));
    const hold =
      "import apsw, sys; c = apsw.Connection(sys.argv[1]); c.set_busy_timeout(9000); c.execute('BEGIN IMMEDIATE'); print(flush=True); input()";
    const holder = spawn(python, ["-c", hold, database]);
    await once(holder.stdout, "data");
    for (const text of ["one", "two"])
      assert.match(textOf((await session.turn(say(text))).context.messages[0]), /before/);
    assert.match(lcm("status"), /Problem.*locked/);
    assert.equal(host.warnings.length, 1, host.warnings.join("\n"));
    holder.stdin.end("\n");
    await until(() => stored() === session.count); // with no further turn
    await recovers(session);
    assert.doesNotMatch(lcm("status"), /Problem/);
  },
  async "a damaged index"() {
    const session = (await load()).session("s");
    await session.turn(say("the walrus"));
    for (const damage of [
      "UPDATE search_data SET block = x'ffffffff07'",
      "DROP TABLE search",
      "DELETE FROM search_data WHERE id > 10",
      "INSERT INTO search (search) VALUES ('delete-all')",
    ]) {
      sql(damage);
      assert.match(await session.tool("lcm_grep", { pattern: "walrus" }), /the walrus/, damage);
      lcm("wait");
      await recovers(session);
    }
    assert.match(lcm("status"), /index was damaged/);
  },
  async "a restored backup"() {
    const session = (await load()).session("s");
    await session.turn(say("before"));
    lcm("backup", path.join(state, "copy.db"));
    await session.turn(say("after"));
    lcm("restore", path.join(state, "copy.db"));
    assert.equal((await session.turn(say("now"))).context.messages.length, 4);
    await recovers(session);
  },
  async "a stop and a late event"() {
    const host = await load();
    const session = host.session("s");
    await session.turn(say("the walrus"));
    await host.stop();
    await host.listeners.get("session_end")({ sessionId: "s", reason: "deleted" }, {});
    assert(!descendants().some(({ args }) => args.includes("lossless_claw")));
    await host.start();
    await until(() => lcm("sessions").includes("deleted"));
    assert(isOurs(await host.session("next").turn(say("hello"))));
  },
  async "cursor resets, huge events and aborted turns"() {
    const host = await load();
    const session = host.session("s");
    await session.turn(say(`line\u2028break \ud83d ${"x ".repeat(600_000)}`));
    session.transcript.generation++;
    await session.turn(say("aborted"), { commit: false });
    await session.settle();
    assert.equal(stored(), 4);
    const given = session.recent.map(([message]) => message);
    const before = structuredClone(given);
    assert.equal(textOf((await session.turn(say("next"))).context.messages.at(-1)), "re: aborted");
    assert.deepEqual(given, before);
    session.append(say("twice"));
    const commit = async () => (await session.hook("commitTurn", { terminal: { entryId: "s-8" } })).status;
    assert.deepEqual([await commit(), await commit()], ["committed", "duplicate"]);
    assert.deepEqual(host.warnings, []);
  },
  async "a long first read beside a chat"() {
    const host = await load({ config: { dailyTokenCap: 1 } });
    const [long, other] = [host.session("long"), host.session("other")];
    await other.turn(say("hello"));
    long.append(Array.from({ length: 3000 }, (_, n) => say(`${n} ${"some words here ".repeat(320)}`)).flat());
    let [reading, served] = [true, 0];
    void long.hook("bootstrap").then(() => {
      reading = false;
    });
    for (; reading && served < 20; served++) assert(isOurs(await other.turn(say("meanwhile"))));
    assert.equal(served, 20);
    await until(() => JSON.parse(lcm("status", "--json")).messages === long.count + other.count);
  },
  async "an ignored session"() {
    const host = await load({ config: { ignoreSessionPatterns: ["agent:main:*"] } });
    const session = host.session("s");
    session.append(Array.from({ length: 100 }, () => say("word ".repeat(300))).flat());
    const { context } = await session.turn(say("next"));
    assert(context.estimatedTokens < 16_000);
    await session.settle();
    assert.equal(host.delegated, 1);
    assert((await session.hook("compact", { force: true })).compacted && host.delegated);
    assert.equal(stored(), 0);
  },
  async "a thread kept by the back end"() {
    const session = (await load()).session("s");
    const epoch = async () =>
      (await session.hook("assemble", { messages: [], tokenBudget: 32_000 })).contextProjection.epoch;
    const first = await epoch();
    session.append(Array.from({ length: 20 }, () => say("word ".repeat(30))).flat());
    assert.equal(await epoch(), first);
    await session.hook("compact", { force: true, tokenBudget: 32_000 });
    assert.notEqual(await epoch(), first);
  },
};

await scenarios[scenario]();
process.exit(0);
