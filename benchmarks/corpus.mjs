// Seeded conversations. Words are drawn by Zipf's law from a real vocabulary, which run.py takes from o200k.
import fs from "node:fs";

export function corpus(kind, seed, vocabularyFile) {
  const vocabulary = JSON.parse(fs.readFileSync(vocabularyFile, "utf8"));
  let [state, clock, calls] = [seed, Date.UTC(2025, 0, 1), 0];
  function random() {
    state = (state + 0x9e3779b9) | 0;
    const mixed = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
    return (Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97) >>> 0) / 2 ** 32;
  }
  const between = (low, high) => low + Math.floor(random() * (high - low + 1));
  const repeat = (count, make, gap) => Array.from({ length: count }, make).join(gap);
  const zipf = (words) => words[Math.floor(words.length ** random()) - 1];
  const [words, gap, stop] = kind === "chinese" ? [vocabulary.chinese, "", "。"] : [vocabulary.english, " ", ". "];
  const prose = (sentences) => repeat(sentences, () => repeat(between(6, 20), () => zipf(words), gap) + stop, "");
  const name = () => zipf(words) + zipf(words).replace(/^./, (letter) => letter.toUpperCase());
  const message = (role, content, more) => {
    clock += between(2, 40) * 1000;
    return { role, content, ...more, timestamp: clock };
  };
  const text = (value) => [{ type: "text", text: value }];
  const line = () => `  const ${name()} = ${name()}(${between(0, 999)}); // ${zipf(words)} ${zipf(words)}`;

  function turn(prompt = prose(between(1, 3))) {
    const messages = [message("user", text(prompt))];
    for (let rounds = kind === "tools" ? between(0, 4) : 0; rounds; rounds--) {
      const id = `call_${++calls}`;
      messages.push(
        message("assistant", [{ type: "toolCall", id, name: "read", arguments: { path: `src/${name()}.ts` } }], {
          stopReason: "toolUse",
        }),
      );
      messages.push(
        message("toolResult", text(repeat(between(3, 40), line, "\n")), { toolCallId: id, toolName: "read" }),
      );
    }
    return [...messages, message("assistant", text(prose(between(2, 10))), { stopReason: "stop" })];
  }

  /** A sentence with three words of middling frequency, and a question that has those three and two others. */
  function fact() {
    const keys = Array.from({ length: 3 }, () => words[between(300, Math.min(6000, words.length - 1))]);
    const said = `${prose(1)}${keys.join(gap)}${gap}${between(10_000, 99_999)}`;
    return { said, question: `${zipf(words)} ${keys.toReversed().join(" ")} ${zipf(words)}?` };
  }
  return { turn, fact, word: (low, high) => words[between(low, high)] };
}
