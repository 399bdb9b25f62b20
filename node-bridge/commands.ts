// The tools, the chat command and the shell command. Each only carries a request to Python.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import path from "node:path";
import { Host } from "./host.ts";
import type { Api, Json } from "./openclaw.ts";
import { findPython, PYTHON_FIX } from "./python.ts";
import type { Shared } from "./shared.ts";

const SLOW_MS = 180_000; // Python keeps its own, shorter deadlines
const ABOUT = "See, search, keep and trim the stored history";

export function registerTools(api: Api, shared: Shared): void {
  const schemas: Json[] = JSON.parse(readFileSync(path.join(new Host(api).root, "tools.json"), "utf8"));
  for (const schema of schemas) {
    const make = ({ sessionId, sessionKey, senderIsOwner, activeModel }: Json) => ({
      ...schema,
      label: schema.name,
      catalogMode: "direct-only", // or the host hides it behind tool search, which turns images into base64 text
      async execute(_id: string, args: Json) {
        const request = {
          name: schema.name,
          arguments: args,
          sessionId,
          sessionKey,
          senderIsOwner,
          model: activeModel?.modelRef,
        };
        const failed = (error: Error) => [{ type: "text", text: `History cannot be read just now: ${error.message}` }];
        return { content: await shared.sidecar.call<Json[]>("tool", request, SLOW_MS).catch(failed), details: {} };
      },
    });
    api.registerTool(make, { name: schema.name });
  }
}

export function registerChatCommands(api: Api, shared: Shared): void {
  async function handler({ args, sessionId, sessionKey, agentId, isAuthorizedSender }: Json) {
    if (!isAuthorizedSender) return { text: "Only an authorised sender can use this command." };
    if (sessionId && shared.sidecar.host.isSelected)
      await shared.transcripts
        .catchUp(shared.transcripts.session({ sessionId, sessionKey, agentId }))
        .catch(() => false);
    const reply = shared.sidecar.call<string>("command", { text: args ?? "", sessionId, sessionKey }, SLOW_MS);
    return { text: await reply.catch((error: Error) => `lossless-claw: ${error.message}`) };
  }
  for (const name of ["lcm", "lossless"]) {
    const description = "History status, doctor, backup and focus";
    api.registerCommand({ name, description, acceptsArgs: true, requireAuth: true, handler });
  }
}

export function registerShellCommand(api: Api): void {
  async function run() {
    const args = process.argv.slice(process.argv.indexOf("lcm", 2) + 1);
    const python = await findPython(new Host(api), console.error);
    const done = spawnSync(python, ["-P", "-m", "lossless_claw", ...args], { stdio: "inherit" });
    if (done.error) console.error(`lcm: cannot run ${python} (${done.error.message}). ${PYTHON_FIX}`);
    process.exitCode = done.status ?? 1;
  }
  api.registerCli(
    ({ program }) =>
      program
        .command("lcm")
        .description(ABOUT)
        .argument("[args...]")
        .helpOption(false)
        .allowUnknownOption()
        .action(run),
    { commands: ["lcm"], descriptors: [{ name: "lcm", description: ABOUT, hasSubcommands: true }] },
  );
}
