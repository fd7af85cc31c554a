import { call } from "@/host/connection.ts";

export async function exportSession(sessionId: string): Promise<void> {
  const { text } = await call("view.markdown", { sessionId });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/markdown" }));
  link.download = `moorage-${sessionId}.md`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
