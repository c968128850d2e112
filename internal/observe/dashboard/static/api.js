// Calls to the node that served the page.

const timeoutMs = 15000;

// ask resolves to the answer, or to a problem for people. It never rejects.
export async function ask(path) {
  const token = sessionStorage.getItem("token");
  try {
    const response = await fetch(`api/${path}`, {
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.timeout(timeoutMs),
    });
    if (response.ok) return { answer: await response.json() };
    return { refused: response.status === 401 || response.status === 403, problem: await response.text() };
  } catch {
    return { problem: "This node does not answer. Every other node serves the same page." };
  }
}
