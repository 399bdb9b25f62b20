// The parts of OpenClaw that the bridge uses. Anything that older hosts lack is optional.

// biome-ignore lint/suspicious/noExplicitAny: the host's config, messages and events are open JSON
export type Json = Record<string, any>;
export type Level = "debug" | "info" | "warn" | "error";

export interface Api {
  source: string;
  rootDir?: string;
  registrationMode?: string;
  config: Json;
  pluginConfig?: Json;
  logger: Partial<Record<Level, (text: string) => void>>;
  runtime: {
    version?: string;
    config?: { current?: () => Json };
    state?: { resolveStateDir?: () => string };
    events?: { onSessionTranscriptUpdate?: (listener: (update: Json) => void) => () => void };
    llm?: { complete: (request: Json) => Promise<Json> };
    modelAuth?: { resolveApiKeyForProvider: (request: Json) => Promise<Json> };
    modelConfig?: { resolveDefaultModelForAgent: (request: Json) => { provider: string; model: string } };
  };
  registerContextEngine(id: string, factory: () => object): void;
  registerTool(factory: (context: Json) => object, options: { name: string }): void;
  registerCommand(command: Json): void;
  registerCli(register: (context: Json) => void, options: Json): void;
  registerService(service: { id: string; start(): void; stop(): Promise<void> }): void;
  on(event: string, handler: (event: Json, context: Json) => unknown): void;
}

/** What a hook is given. Only named fields are ever forwarded: the rest holds functions and the whole config. */
export interface Params {
  sessionId: string;
  sessionKey?: string;
  sessionTarget?: { agentId?: string; storePath?: string };
  sessionFile?: string;
  messages?: Json[];
  prompt?: string;
  tokenBudget?: number;
  availableTools?: Set<string>;
  citationsMode?: string;
  terminal?: { entryId: string };
  force?: boolean;
  compactionTarget?: string;
  customInstructions?: string;
  abortSignal?: AbortSignal;
  runtimeSettings?: Json;
  runtimeContext?: Json;
  legacyParams?: Json;
}

export interface Sdk {
  readSessionTranscriptRawDelta?: (request: Json) => Promise<Json>;
  delegateCompactionToRuntime?: (params: Params) => Promise<Json>;
  buildMemorySystemPromptAddition?: (params: Json) => string | undefined;
}

const absent = (): Sdk => ({});
let loading: Promise<Sdk> | undefined;

export function sdk(): Promise<Sdk> {
  loading ??= Promise.all([
    // @ts-expect-error: the host resolves these when it loads the plugin
    import("openclaw/plugin-sdk/session-transcript-runtime").catch(absent),
    // @ts-expect-error: likewise
    import("openclaw/plugin-sdk/core").catch(absent),
  ]).then(([transcripts, core]) => ({
    readSessionTranscriptRawDelta: transcripts.readSessionTranscriptRawDelta,
    delegateCompactionToRuntime: core.delegateCompactionToRuntime,
    buildMemorySystemPromptAddition: core.buildMemorySystemPromptAddition,
  }));
  return loading;
}

/** Undefined in a fleet of agents that names none. */
export function defaultAgent(config: Json): Promise<string | undefined> {
  // @ts-expect-error: as above
  const scopes = import("openclaw/plugin-sdk/agent-scope-runtime");
  return scopes.then(({ resolveDefaultAgentId }) => resolveDefaultAgentId(config)).catch(() => undefined);
}
