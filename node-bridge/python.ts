// Finding the Python that runs the sidecar: the `python` setting, or else the checkout's own environment.
import { spawn } from "node:child_process";
import { existsSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import path from "node:path";
import { text } from "node:stream/consumers";
import type { Host } from "./host.ts";

const NAMES = ["python3", "python3.13", "python3.12", "python3.11", "python"];
// A service manager's PATH often lacks these.
const FOLDERS = ["", "/usr/local/bin", "/opt/homebrew/bin", "/usr/bin", path.join(homedir(), ".local/bin")];

export const PYTHON_FIX =
  "Point LCM_PYTHON or the plugin's `python` setting at a Python that has this package, or unset both.";

/** Runs scripts/environment.py. Undefined when this Python is absent or too old. */
async function prepare(python: string, args: string[], onInstall: (what: string) => void): Promise<string | undefined> {
  const child = spawn(python, args, { stdio: ["ignore", "pipe", "pipe"], windowsHide: true });
  const ended = new Promise((resolve) => child.on("error", resolve).on("close", resolve));
  let errors = "";
  child.stderr?.setEncoding("utf8").on("data", (chunk: string) => {
    errors += chunk;
    if (chunk.startsWith("Installing")) onInstall(chunk.split("\n")[0] ?? "");
  });
  const [output, code] = await Promise.all([child.stdout ? text(child.stdout) : "", ended]);
  if (code === 0) return output.trim() || undefined;
  if (errors.includes("Installing")) throw new Error(errors.trim().split("\n").at(-1));
  return undefined;
}

export async function findPython(host: Host, onInstall: (what: string) => void): Promise<string> {
  const chosen = process.env.LCM_PYTHON || host.api.pluginConfig?.python;
  if (chosen) return String(chosen).replace(/^~(?=[/\\])/, homedir());
  const checkout = path.dirname(realpathSync(host.root));
  const script = path.join(checkout, "scripts", "environment.py");
  if (!existsSync(script)) {
    throw new Error(
      "The plugin was copied without its Python half. Run `scripts/lcm setup` in the clone, or `lcm setup`.",
    );
  }
  const fallback = path.join(host.stateDir, "lossless-claw", "venv");
  const made = [path.join(checkout, ".venv"), fallback].map((folder) => path.join(folder, "bin", "python"));
  for (const python of [...made, ...FOLDERS.flatMap((folder) => NAMES.map((name) => path.join(folder, name)))]) {
    const found = await prepare(python, ["-S", script, "--fallback", fallback], onInstall);
    if (found) return found;
  }
  throw new Error("Python 3.11 or newer was not found. Install it, or set LCM_PYTHON to one that has this package.");
}
