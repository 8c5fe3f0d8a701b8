import { anthropic } from "@ai-sdk/anthropic";

const prompt = [{ role: "user", content: [{ type: "text", text: "hi" }] }];
const { content } = await anthropic("claude-haiku-4-5").doGenerate({ prompt });
console.log(content.map((part) => part.text).join(""));
