// The host's own messages, cut to fit, for when the sidecar cannot give a context.
import type { Json, Params } from "./openclaw.ts";

const IMAGE_TOKENS = 2500;
const TOOL_SCHEMAS = 5000;

/** As the host counts: 3.2 characters a token, and a CJK character as four. */
function estimate(message: Json): number {
  const blocks: Json[] = Array.isArray(message.content)
    ? message.content
    : [{ text: message.content ?? message.summary }];
  let tokens = 4;
  for (const block of blocks) {
    const text = block?.type === "image" ? "" : String(block?.text ?? block?.thinking ?? JSON.stringify(block));
    tokens += block?.type === "image" ? IMAGE_TOKENS : (1.5 * Buffer.byteLength(text) - 0.5 * text.length) / 3.2;
  }
  return tokens;
}

export function cutToFit({ messages = [], tokenBudget = Number.POSITIVE_INFINITY, runtimeSettings }: Params) {
  const isWholeWindow = !runtimeSettings?.limits?.maxOutputTokens;
  const room = isWholeWindow ? tokenBudget * 0.6 : Math.max(tokenBudget * 0.7, tokenBudget - TOOL_SCHEMAS);
  let [start, used, estimatedTokens] = [messages.length, 0, 0];
  for (let at = messages.length - 1; at >= 0; at--) {
    const message = messages[at] as Json;
    used += estimate(message);
    if (used > room) break;
    // Never open on a tool call or on its result.
    if (at === 0 || !["assistant", "toolResult"].includes(message.role))
      [start, estimatedTokens] = [at, Math.ceil(used)];
  }
  const isEmpty = (message: Json) => message.role === "assistant" && !message.content?.length;
  return { messages: messages.slice(start).filter((message) => !isEmpty(message)), estimatedTokens, isCut: start > 0 };
}
