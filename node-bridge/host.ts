// What the sidecar may ask of OpenClaw: its config, a provider's login, and a completion.
import { AsyncLocalStorage } from "node:async_hooks";
import { homedir } from "node:os";
import path from "node:path";
import { type Api, defaultAgent, type Json, type Level } from "./openclaw.ts";

export const PLUGIN_ID = "lossless-claw";

export class Host {
  readonly api: Api;
  readonly settings: string;
  /** Runs work outside any turn. A turn's own context fences transcript reads, and closes when the turn ends. */
  readonly detached = AsyncLocalStorage.snapshot();

  constructor(api: Api) {
    this.api = api;
    this.settings = JSON.stringify(api.pluginConfig);
  }

  get root(): string {
    return this.api.rootDir ?? path.dirname(this.api.source);
  }

  get stateDir(): string {
    const given = this.api.runtime.state?.resolveStateDir?.() ?? process.env.OPENCLAW_STATE_DIR;
    return given ?? path.join(homedir(), ".openclaw");
  }

  get isSelected(): boolean {
    return this.current().plugins?.slots?.contextEngine === PLUGIN_ID;
  }

  log(level: Level, text: string): void {
    try {
      this.api.logger[level]?.(`[LCM] ${text}`);
    } catch {
      // A plugin that has been reloaded has no logger left.
    }
  }

  answer(method: string, params: Json): Promise<Json> {
    return this.detached(async () => {
      if (method === "hostConfig") return this.config();
      if (method === "hostLogin") return this.login(params.provider);
      if (method === "hostComplete") return this.complete(params);
      throw Object.assign(new Error(`Method not found: ${method}`), { rpcCode: -32601 });
    });
  }

  private current(): Json {
    return this.api.runtime.config?.current?.() ?? this.api.config;
  }

  private async config(): Promise<Json> {
    const cfg = this.current();
    const agentId = cfg.agents?.defaults?.systemAgent?.agentId ?? (await defaultAgent(cfg)); // `complete` runs as it
    const chosen = this.api.runtime.modelConfig?.resolveDefaultModelForAgent({ cfg, agentId });
    const providers = Object.entries<Json>(cfg.models?.providers ?? {}).map(([id, { apiKey: _, ...rest }]) => [
      id,
      rest,
    ]);
    return {
      agents: { defaults: cfg.agents?.defaults },
      models: { providers: Object.fromEntries(providers) },
      plugins: { slots: cfg.plugins?.slots, entries: { [PLUGIN_ID]: cfg.plugins?.entries?.[PLUGIN_ID] } },
      tools: { allow: cfg.tools?.allow, deny: cfg.tools?.deny },
      defaultModel: chosen && `${chosen.provider}/${chosen.model}`,
    };
  }

  private async login(provider: string): Promise<Json> {
    const found = this.api.runtime.modelAuth?.resolveApiKeyForProvider({ provider, cfg: this.current() });
    const { apiKey, mode }: Json = (await found?.catch(() => undefined)) ?? {};
    return { apiKey, mode };
  }

  private async complete({ timeoutMs, ...request }: Json): Promise<Json> {
    try {
      if (!this.api.runtime.llm) throw new Error("this OpenClaw cannot lend its login; use a model with an API key");
      const signal = AbortSignal.timeout(timeoutMs + 1000);
      const { text, stopReason, usage } = await this.api.runtime.llm.complete({
        ...request,
        signal,
        purpose: PLUGIN_ID,
      });
      if (stopReason === "error" || stopReason === "aborted") throw new Error("the host's call to it failed");
      const [input, cached] = [usage?.inputTokens ?? 0, usage?.cacheReadTokens ?? 0];
      return {
        text,
        stop: stopReason,
        usage: { input: input + cached, cached, output: usage?.outputTokens, cost: usage?.costUsd },
      };
    } catch (error) {
      const { message, code, status } = error as Json;
      return { error: String(message), kinds: [code], status };
    }
  }
}
