// OpenClaw refuses to copy a plugin that has no JavaScript entry. It runs the TypeScript as it is.
export { default } from "./index.ts";
