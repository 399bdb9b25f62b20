// One engine, one kind of conversation and one size. Prints its figures as JSON; run.py lays them out.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { corpus } from "./corpus.mjs";
import { loadHost, sidecar, textOf } from "./host.mjs";

const { entry, isPeer, kind, size, short, seed, state, python, vocabulary } = JSON.parse(process.argv[2]);
const text = corpus(kind, seed, vocabulary);
const config = isPeer ? { summaryModel: "mock/mock", summaryMaxCallsPerWindow: 1e6, bootstrapMaxTokens: 1e9 } : {};
const host = await loadHost(entry, { state, config });
const figures = {};
const lcm = async (...args) =>
  (await promisify(execFile)(python, ["-m", "lossless_claw", ...args], { maxBuffer: 2 ** 28 })).stdout;
const idle = async () => isPeer || (await lcm("wait"));
const quantile = (values, share) => values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1];
const tail = (waits) =>
  `${quantile(waits, 0.99).toFixed(1)} = ${(quantile(waits, 0.99) / quantile(waits, 0.5)).toFixed(1)}×`;
const sessions = [];

async function time(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

async function median(count, work) {
  const times = [];
  while (times.length < count) times.push(await time(work));
  return quantile(times, 0.5);
}

function disk() {
  const files = fs.readdirSync(state, { recursive: true }).map((name) => fs.statSync(path.join(state, name)));
  return files.reduce((sum, file) => sum + file.size, 0) / sessions.reduce((sum, one) => sum + one.textBytes, 0);
}

function history(id, messages, facts = []) {
  const session = host.session(id);
  sessions.push(session);
  for (let planted = 0; session.count < messages; ) {
    const due = facts[planted] && session.count >= facts[planted].at;
    session.append(text.turn(due ? facts[planted++].said : undefined));
  }
  return session;
}

async function turns(session, count) {
  const waits = [];
  while (waits.length < count) {
    const { context, waited } = await session.turn(text.turn());
    assert(isPeer || context.systemPromptAddition, "the bridge fell back");
    waits.push(waited);
    await session.settle();
    await sleep(5);
  }
  return waits;
}

// Facts in the oldest tenth, and in the newest tenth that is out of the context.
const planted = (from) =>
  Array.from({ length: size < 10_000 || short ? 0 : 40 }, (_, n) => ({ ...text.fact(), at: size * (from + n / 400) }));
const [old, recent] = [planted(0), planted(0.8)];
await history("warm", 2).hook("bootstrap");
const stored = short
  ? Array.from({ length: size / 50 }, (_, n) => history(`s${n}`, 50))
  : [history("long", size, [...old, ...recent])];
const main = stored.at(-1);
for (const session of stored.slice(0, -1)) session.recent.length = 0;
globalThis.gc();
const blocks = monitorEventLoopDelay({ resolution: 1 });
blocks.enable();
const importMs = await time(async () => {
  for (const session of stored) while (!(await session.hook("bootstrap")).bootstrapped && !isPeer);
});
await sleep(5);
figures.longestBlock = blocks.max / 1e6;
figures.importRate = (1000 * stored.reduce((sum, session) => sum + session.count, 0)) / importMs;
host.warnings.length = 0; // a history that takes long to read is said to, once
await turns(main, 1);
await idle();
await turns(main, 3);
await idle();
const layout = isPeer ? "" : await main.tool("lcm_describe", {});
const id = (/sum_\w+/.exec(layout) ?? /msg_\w+/.exec(layout))?.[0];
if (!isPeer) {
  await host.stop();
  figures.disk = disk();
  fs.cpSync(state, `${state}-copy`, { recursive: true }); // for run.py to time the commands on
  await host.start();
  await turns(main, 1);
  await idle();
}

const rounds = isPeer ? Math.max(5, Math.round(30_000 / size)) : 300;
figures.turn = quantile(await turns(main, rounds), 0.5);
await idle();
const wide = { allConversations: short };
const grep = (pattern, mode) => main.tool("lcm_grep", { pattern, mode, ...wide });
figures.grepCommon = await median(31, () => grep(`${text.word(20, 30)} ${text.word(30, 40)}`, "full_text"));
figures.grepWords = await median(31, () => grep(`${text.word(100, 600)} ${text.word(100, 600)}`, "full_text"));
figures.grepRegex = await median(31, () => grep(`${text.word(1500, 4000)}\\W*\\d{3}`, "regex"));

if (!isPeer) {
  figures.grepQuestion = await median(31, () => grep(textOf(text.turn()[0]).slice(0, 90)));
  for (const [name, facts] of Object.entries(old.length ? { old, recent } : {})) {
    let [asked, unasked] = [0, 0];
    for (const { said, question } of facts) {
      asked += (await grep(question)).includes(said);
      unasked += textOf((await main.turn(text.turn(question))).context.messages.at(-1)).includes(said);
    }
    figures[`${name}Facts`] = `${asked}, ${unasked}`;
  }
  figures.describe = await median(31, () => main.tool("lcm_describe", { id }));
  figures.expand = await median(31, () => main.tool("lcm_expand", { id }));
  figures.expandQuery = await median(5, () => main.tool("lcm_expand_query", { prompt: text.fact().question }));
  await idle();

  async function beside(work) {
    let running = true;
    const other = (async () => {
      while (running) await work();
    })();
    const waits = await turns(main, 500);
    running = false;
    await other;
    await idle();
    return tail(waits);
  }
  const [importing, summarising] = [history("importing", 12_000), host.session("summarising")];
  sessions.push(summarising);
  globalThis.gc();
  figures.p99Importing = await beside(() => importing.hook("bootstrap").then(() => sleep(50)));
  figures.p99Searching = await beside(() => grep(textOf(text.turn()[0]).slice(0, 90)));
  figures.p99Summarising = await beside(async () => {
    summarising.append(Array.from({ length: 8 }, () => text.turn()).flat());
    await turns(summarising, 1);
    await sleep(100);
  });
  figures.memory = sidecar().mb;

  await host.stop();
  figures.start = await time(() => host.start({ autoRecall: false }).then(() => turns(main, 1)));
  await idle();
  figures.turnPlain = quantile(await turns(main, 300), 0.5);
  await idle();
  assert.equal(
    JSON.parse(await lcm("status", "--json")).messages,
    sessions.reduce((sum, { count }) => sum + count, 0),
  );

  await host.stop();
  await host.start({ embeddingModel: "Xenova/all-MiniLM-L6-v2" });
  await turns(main, 1);
  await sleep(4000); // for the model to load
  figures.p99Embedding = tail(await turns(main, 500));
  assert(JSON.parse(await lcm("status", "--json")).working, "the embedding ended before the turns did");
  assert.deepEqual(
    host.warnings.filter((line) => !/dailyTokenCap|still being read/.test(line)),
    [],
  );
  figures.ids = { summary: id, word: text.word(1000, 2000) };
} else figures.memory = process.memoryUsage.rss() / 1e6;

await host.stop();
figures.disk ??= disk();
fs.writeSync(1, `\n${JSON.stringify(figures)}\n`);
process.exit(0);
