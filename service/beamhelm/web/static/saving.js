// The tools of a plot or a picture: enlarge it, save it with its axes, or save its numbers.

import { button, el } from "./dom.js";

function download(title, extension, blob) {
  const name = `${title.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "")}.${extension}`;
  const link = Object.assign(el("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

// Text must stay text in a spreadsheet, which would run a cell that starts like a formula.
function cell(value) {
  if (typeof value !== "string") return String(value ?? "");
  return `"${(/^\s*[=+\-@]/.test(value) ? `'${value}` : value).replaceAll('"', '""')}"`;
}

export const csv = (rows) => rows.map((row) => row.map(cell).join(",")).join("\r\n") + "\r\n";

// A canvas with the page's background, and a title above `top`.
export function sheet(title, width, height, top) {
  const canvas = Object.assign(el("canvas"), { width, height: height + top });
  const pen = canvas.getContext("2d");
  pen.fillStyle = "#131a23";
  pen.fillRect(0, 0, width, height + top);
  Object.assign(pen, { fillStyle: "#e4ebf3", font: `${0.55 * top}px system-ui, sans-serif`, textAlign: "center", textBaseline: "middle" });
  pen.fillText(title, width / 2, top / 2, width);
  return { canvas, pen };
}

// `title()` names the files, `picture()` gives a canvas, and `rows()` the numbers.
export function tools(element, { title, picture, rows }) {
  const labelled = (one, label) => Object.assign(one, { ariaLabel: label, title: label });
  return el(
    "span.tools",
    labelled(button("⤢", () => element().classList.toggle("enlarged")), "Enlarge or shrink"),
    labelled(button("PNG", () => picture().toBlob((blob) => download(title(), "png", blob))), "Save the picture"),
    labelled(button("CSV", () => download(title(), "csv", new Blob([csv(rows())], { type: "text/csv" }))), "Save the numbers"),
  );
}
