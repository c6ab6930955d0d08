// A Copy button beside each download of text, since a viewer that frames the page may block downloads.

import { button, html } from "./dom.js";
import { bytesOf } from "./run.js";

const FRAMED = "This viewer may block downloads. If so, copy, or open the file in a tab of its own.";

// Unlike navigator.clipboard, this works in a sandboxed frame and without HTTPS.
function copy(text) {
  const fillClipboard = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fillClipboard, { once: true });
  return document.execCommand("copy");
}

export function offerCopies(downloads) {
  for (const link of downloads.querySelectorAll("a[data-copy]")) {
    const text = () => new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytesOf(link.href.split(",")[1]));
    const click = () => (status.textContent = copy(text()) ? "Copied" : "The browser refused");
    const status = html("span", { class: "om-dim", role: "status" });
    link.after(button("Copy", click, { "aria-label": `Copy ${link.download}` }), status);
  }
  if (window.top !== window) downloads.append(html("p", { class: "om-dim" }, FRAMED));
}
