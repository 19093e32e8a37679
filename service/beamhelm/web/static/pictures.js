// Phase-space densities, with their axes in physical units.

import { el, setText } from "./dom.js";
import { number, unitFor } from "./format.js";
import { read, repeat, resource } from "./service.js";

// Lightness rises with density, so the map reads without colour.
const STOPS = [[11, 15, 21], [38, 36, 110], [33, 113, 160], [48, 182, 140], [196, 222, 70], [255, 252, 215]];
const COLOURS = Array.from({ length: 256 }, (_, shade) => {
  const along = (shade / 256) ** 0.7 * (STOPS.length - 1);
  const [from, to] = STOPS.slice(Math.floor(along));
  return [...from.map((start, i) => start + (along % 1) * (to[i] - start)), 255];
});

function paint(canvas, { pixels, shape: [rows, columns] }) {
  const shades = atob(pixels);
  const image = new ImageData(columns, rows);
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) {
      const shade = shades.charCodeAt(row * columns + column);
      image.data.set(COLOURS[shade], 4 * ((rows - 1 - row) * columns + column));
    }
  }
  Object.assign(canvas, { width: columns, height: rows }).getContext("2d").putImageData(image, 0, 0);
}

// "z (m)" from -1e-4 to 1e-4 reads "−100", "z (µm)", "100".
function label(element, text, start, end) {
  const [, name, siUnit] = text.match(/^(.*?)\s*\((.*)\)$/) ?? [text, text, ""];
  const size = Math.max(Math.abs(start), Math.abs(end));
  const { unit, scale } = unitFor(size, siUnit);
  const digits = Math.min(7, Math.max(3, 2 + Math.ceil(Math.log10(size / Math.abs(end - start)) || 0)));
  const parts = [number(start / scale, digits), unit ? `${name} (${unit})` : name, number(end / scale, digits)];
  element.replaceChildren(...parts.map((part) => el("span", part)));
}

const createFigure = () => el("figure", el("figcaption"), el("div.y"), el("canvas"), el("div.x"));

function show(figure, picture) {
  const [caption, y, canvas, x] = figure.children;
  const [left, right, bottom, top] = picture.extent;
  setText(caption, picture.title);
  label(x, picture.x_label, left, right);
  label(y, picture.y_label, bottom, top);
  paint(canvas, picture);
}

// Keeps the pictures of `place()` up to date; "" gives the cameras.
export function gallery(loop, place, empty) {
  const element = el("div.gallery");

  async function refresh() {
    const asked = place();
    const answer = await read(resource(loop, `pictures?place=${encodeURIComponent(asked)}`));
    if (asked !== place()) return;
    element.classList.toggle("faded", !answer);
    if (!answer) return;
    if (!answer.pictures.length) return element.replaceChildren(el("p", answer.message || empty));
    if (element.querySelectorAll("figure").length !== answer.pictures.length) {
      element.replaceChildren(...answer.pictures.map(createFigure));
    }
    answer.pictures.forEach((picture, index) => show(element.children[index], picture));
  }
  repeat(element, refresh);
  return { element, refresh };
}
