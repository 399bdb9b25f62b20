// The plugin's entry. It takes the contextEngine slot and carries every hook to the Python sidecar.
import { registerChatCommands, registerShellCommand, registerTools } from "./commands.ts";
import { Engine } from "./engine.ts";
import { PLUGIN_ID } from "./host.ts";
import type { Api } from "./openclaw.ts";
import { Shared } from "./shared.ts";

export default {
  id: PLUGIN_ID,
  name: "Lossless Claw",
  kind: "context-engine",
  register(api: Api): void {
    registerShellCommand(api);
    if (api.registrationMode === "cli-metadata") return; // the runtime may not be touched in this mode
    const shared = Shared.for(api);
    api.registerContextEngine(PLUGIN_ID, () => new Engine(shared));
    api.registerService({ id: PLUGIN_ID, start: () => shared.start(), stop: () => shared.stop() });
    registerTools(api, shared);
    registerChatCommands(api, shared);
    // A sub-agent with `lightContext` is not announced to the engine.
    api.on("subagent_spawned", (_, context) => shared.linkChild(context.requesterSessionKey, context.childSessionKey));
    api.on("session_end", async (event, context) => {
      const { sessionId, sessionKey, reason } = { ...context, ...event };
      if (reason === "deleted")
        await shared.tell(`deleted ${sessionId}`, "onSessionDeleted", { sessionId, sessionKey });
    });
  },
};
