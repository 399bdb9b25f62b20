// For tests: a memory plugin, a CLI back end, and gateway methods that read and seed the host's own transcript.
import * as transcripts from "openclaw/plugin-sdk/session-transcript-runtime";

export default function register(api) {
  api.registerMemoryCapability({ promptBuilder: () => ["## Probe memory", "The probe's memory section."] });
  const echo = { command: process.execPath, args: ["-p", "'from the CLI'", "--"], input: "stdin", output: "text" };
  api.registerCliBackend({ id: "probe-cli", config: { ...echo, sessionMode: "none" } });
  const method = (name, work) =>
    api.registerGatewayMethod(name, async ({ params, respond }) => respond(true, { value: await work(params) }));
  method("probe.events", (target) => transcripts.readSessionTranscriptEvents(target));
  method("probe.branch", (params) => transcripts.appendSessionTranscriptMessageByIdentity(params));
  method("probe.append", async (params) => {
    await transcripts.appendSessionTranscriptMessagesByIdentity(params);
  });
}
