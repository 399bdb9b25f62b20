// A stand-in for OpenClaw 2026.9.6 that drives any context-engine plugin through the host's order of hooks.
// The benchmarks, the soak run and the bridge's tests share it. One plugin can be loaded in a process.
import { execFileSync } from "node:child_process";
import { createServer } from "node:http";
import { registerHooks } from "node:module";
import path from "node:path";
import { DatabaseSync } from "node:sqlite";
import { pathToFileURL } from "node:url";

export const textOf = ({ content }) =>
  typeof content === "string" ? content : (content ?? []).map((block) => block.text ?? "").join("\n");

/** The processes below `pid`, with their resident memory. */
export function descendants(pid = process.pid) {
  const rows = execFileSync("ps", ["-A", "-ww", "-o", "pid=,ppid=,rss=,args="], { encoding: "utf8" }).split("\n");
  const all = rows.map((row) => row.trim().split(/\s+/));
  const below = (parent) =>
    all.filter((row) => Number(row[1]) === parent).flatMap((row) => [row, ...below(Number(row[0]))]);
  return below(pid).map(([id, , kb, ...args]) => ({ pid: Number(id), mb: kb / 1000, args: args.join(" ") }));
}

export const sidecar = () => descendants().find(({ args }) => args.endsWith("lossless_claw.rpc"));

// Transcripts are kept as the host keeps them: as text in SQLite, so that a read pays for parsing.
const store = new DatabaseSync(":memory:");
store.exec("CREATE TABLE lines (transcript INT, seq INT, line TEXT, PRIMARY KEY (transcript, seq))");
const insert = store.prepare("INSERT INTO lines VALUES (?, ?, ?)");
const select = store.prepare("SELECT line FROM lines WHERE transcript = ? AND seq >= ? AND seq < ? ORDER BY seq");

class Transcript {
  static count = 0;
  number = ++Transcript.count;
  length = 0;
  generation = 0;
  fence = Number.POSITIVE_INFINITY;

  push(line) {
    insert.run(this.number, this.length++, line);
  }

  lines(from, to) {
    return select.all(this.number, from, Math.min(to, this.length)).map(({ line }) => line);
  }

  page({ cursor, maxEvents = 1000, maxBytes = 1e6 }) {
    const [generation, from] = (cursor ?? `${this.generation}:0`).split(":").map(Number);
    if (generation !== this.generation) return { kind: "reset", cursor: `${this.generation}:0` };
    const end = Math.min(this.length, this.fence);
    if (from > end) throw Object.assign(new Error("fence crossed"), { name: "SessionTranscriptReadFenceError" });
    const events = [];
    let [at, bytes] = [from, 0];
    for (const line of this.lines(from, Math.min(end, from + maxEvents))) {
      bytes += Buffer.byteLength(line);
      if (bytes > maxBytes) break;
      events.push({ seq: at++, event: JSON.parse(line) });
    }
    const required = at < end && !events.length ? { requiredBytes: bytes } : {};
    return { kind: "page", cursor: `${this.generation}:${at}`, events, hasMore: at < end, ...required };
  }

  visible() {
    const events = this.lines(0, this.fence).map((line) => JSON.parse(line));
    const entry = ({ id, parentId, timestamp, message }, at) => ({
      entryId: id,
      parentId,
      seq: at + 1,
      message,
      role: message.role,
      createdAt: timestamp,
    });
    return events.filter((event) => event.message).map(entry);
  }
}

/** The scripted summariser: the start of every twentieth line, up to about 700 tokens. */
const summarise = (prompt) =>
  prompt
    .split("\n")
    .filter((_, at) => at % 20 === 3)
    .map((line) => line.slice(0, 70))
    .join("\n")
    .slice(0, 2800)
    .trim()
    .toWellFormed() || "Talk.";

export async function loadHost(entry, { state, config = {}, window = 128_000, rootDir }) {
  process.env.OPENCLAW_STATE_DIR = state;
  const transcripts = new Map();
  const host = { warnings: [], modelCalls: 0, modelMs: 0, delegated: 0, listeners: new Map() };
  globalThis.standInSdk = {
    definePluginEntry: (plugin) => plugin,
    isIncognitoSessionKey: () => false,
    buildMemorySystemPromptAddition: () => undefined,
    delegateCompactionToRuntime: async () => ({ ok: true, compacted: ++host.delegated > 0 }),
    readSessionTranscriptRawDelta: async (ask) => transcripts.get(ask.sessionId)?.page(ask) ?? { kind: "missing" },
    readVisibleSessionTranscriptMessageEntries: async ({ sessionId }) => transcripts.get(sessionId)?.visible() ?? [],
  };
  const url = `data:text/javascript,export const { ${Object.keys(globalThis.standInSdk)} } = globalThis.standInSdk;`;
  registerHooks({
    resolve: (name, context, next) =>
      name.startsWith("openclaw/") ? { url, shortCircuit: true } : next(name, context),
  });

  async function complete({ messages }) {
    host.modelCalls++;
    await new Promise((done) => setTimeout(done, host.modelMs));
    return { text: summarise(textOf(messages.at(-1))), provider: "mock", model: "mock", stopReason: "stop", usage: {} };
  }
  const provider = createServer(async (request, response) => {
    const { text } = await complete(JSON.parse(Buffer.concat(await request.toArray())));
    const choices = [{ index: 0, message: { role: "assistant", content: text }, finish_reason: "stop" }];
    response.setHeader("content-type", "application/json").end(JSON.stringify({ id: "x", model: "mock", choices }));
  }).unref();
  provider.keepAliveTimeout = 0; // or it may close a connection just as litellm uses it again
  await new Promise((ready) => provider.listen(0, "127.0.0.1", ready));

  const plugin = (await import(pathToFileURL(path.resolve(entry)))).default;
  const mock = {
    baseUrl: `http://127.0.0.1:${provider.address().port}/v1`,
    api: "openai-completions",
    models: [{ id: "mock" }],
  };
  const warn = (line) => host.warnings.push(String(line));
  const logger = { debug() {}, info() {}, warn, error: warn };
  let [factory, tools, services, hostConfig] = [];

  host.start = async (pluginConfig = config) => {
    [tools, services] = [[], []];
    const plugins = {
      slots: { contextEngine: plugin.id },
      entries: { [plugin.id]: { enabled: true, config: pluginConfig } },
    };
    hostConfig = {
      agents: { defaults: { model: { primary: "mock/mock" } } },
      models: { providers: { mock } },
      plugins,
    };
    await plugin.register({
      ...{
        id: plugin.id,
        logger,
        pluginConfig,
        config: hostConfig,
        registrationMode: "full",
        source: path.resolve(entry),
      },
      rootDir: rootDir ?? path.dirname(path.resolve(entry)),
      runtime: {
        llm: { complete },
        config: { current: () => hostConfig },
        state: { resolveStateDir: () => state },
        modelAuth: { resolveApiKeyForProvider: async () => ({ apiKey: "fake-key", mode: "api-key" }) },
      },
      registerContextEngine: (_, make) => {
        factory = make;
      },
      registerTool: (make) => tools.push(make),
      registerService: (service) => services.push(service),
      on: (event, listener) => host.listeners.set(event, listener),
      ...{ registerCommand() {}, registerCli() {}, registerGatewayMethod() {}, registerHttpRoute() {} },
    });
    for (const service of services) await service.start?.({ config: hostConfig, logger, stateDir: state });
    await host.listeners.get("gateway_start")?.({}, {});
  };
  host.stop = async () => {
    await host.listeners.get("gateway_stop")?.({}, {});
    for (const service of services) await service.stop?.({ config: hostConfig, logger, stateDir: state });
  };

  host.session = (sessionId, sessionKey = `agent:main:${sessionId}`) => {
    const transcript = new Transcript();
    transcripts.set(sessionId, transcript);
    transcript.push(JSON.stringify({ type: "session", version: 4, id: sessionId }));
    const sessionTarget = { agentId: "main", sessionId, sessionKey, storePath: "sessions.sqlite" };
    const model = { provider: "mock", modelId: "mock", modelContextWindow: window, tokenBudget: window };
    const settings = (limits) => ({
      schemaVersion: 1,
      executionHost: { id: "openclaw-embedded" },
      model: { provider: "mock", resolved: "mock" },
      limits,
    });
    const runtimeContext = { ...model, model: "mock", config: hostConfig, sessionTarget, llm: { complete } };
    const base = { sessionId, sessionKey, sessionTarget, sessionFile: sessionKey, runtimeContext };
    const session = { transcript, count: 0, textBytes: 0, recent: [] };
    const idOf = (n) => (n ? `${sessionId}-${n}` : null);
    const anchor = (n) => ({
      ...sessionTarget,
      generation: "g",
      entryId: idOf(n),
      rawSeq: n,
      effectiveParentId: idOf(n - 1),
      activeMessagePosition: n - 1,
    });
    let [background, recentBytes] = [undefined, 0];

    session.append = (messages) => {
      for (const message of messages) {
        const timestamp = new Date(message.timestamp ?? 0).toISOString();
        const line = JSON.stringify({
          type: "message",
          parentId: idOf(session.count),
          id: idOf(++session.count),
          timestamp,
          message,
        });
        transcript.push(line);
        session.textBytes += Buffer.byteLength(textOf(message));
        session.recent.push([message, line.length]);
        recentBytes += line.length;
      }
      while (recentBytes > 8 * window) recentBytes -= session.recent.shift()[1]; // the host loads no more than this
    };
    session.hook = async (name, params) => (await factory({ config: hostConfig }))[name]({ ...base, ...params });

    /** One turn: the context of its first request, and the milliseconds that it waited on the plugin. */
    session.turn = async (messages, { commit = true } = {}) => {
      let waited = 0;
      const timed = async (work) => {
        const start = performance.now();
        const result = await work();
        waited += performance.now() - start;
        return result;
      };
      await timed(() => background);
      const [engine, first, history] = [
        await factory({ config: hostConfig }),
        session.count + 1,
        session.recent.map(([m]) => m),
      ];
      const ask = {
        sessionId,
        sessionKey,
        model: "mock",
        prompt: textOf(messages[0]),
        availableTools: new Set(["lcm_grep"]),
      };
      const reserve = Math.min(20_000, window / 4);
      transcript.fence = transcript.length;
      session.append(messages.slice(0, 1));
      await timed(() => engine.bootstrap(base));
      await timed(() => engine.maintain(base));
      const tokenBudget = window - reserve - Math.min(8000, window / 4);
      const runtimeSettings = settings({ promptTokenBudget: tokenBudget, maxOutputTokens: reserve });
      const context = await timed(() => engine.assemble({ ...ask, messages: history, tokenBudget, runtimeSettings }));
      transcript.fence = Number.POSITIVE_INFINITY;
      let pending = 0;
      for (const message of messages) {
        const loop = {
          messages: [...context.messages],
          tokenBudget: window - pending,
          runtimeSettings: settings({ promptTokenBudget: window }),
        };
        if (message.role === "assistant") await timed(() => engine.assemble({ ...ask, ...loop }));
        pending += Math.ceil(textOf(message).length / 4);
      }
      session.append(messages.slice(1));
      const key = `turn-${idOf(first)}`;
      const ends = {
        admission: { ...anchor(first), logicalTurnId: key, role: "user" },
        terminal: anchor(session.count),
      };
      if (commit)
        await timed(() =>
          engine.commitTurn({
            sessionId,
            sessionKey,
            sessionTarget,
            runtimeContext: model,
            advancementKey: key,
            messages,
            ...ends,
          }),
        );
      const later = { ...base, runtimeContext: { ...runtimeContext, allowDeferredCompactionExecution: true } };
      background = Promise.resolve(commit && engine.maintain(later)).then(() => engine.dispose?.());
      return { context, waited };
    };
    session.settle = () => background;
    session.tool = async (name, args, key = sessionKey) => {
      const context = { config: hostConfig, ...sessionTarget, sessionKey: key, senderIsOwner: true };
      const made = tools.flatMap((make) => (typeof make === "function" ? make(context) : make) ?? []);
      return textOf(await made.find((tool) => tool.name === name).execute("call", args));
    };
    return session;
  };
  await host.start();
  return host;
}
