// Phase-space densities, with their axes in physical units.

import { el, fill, setText } from "./dom.js";
import { number, unitFor } from "./format.js";
import { sheet, tools } from "./saving.js";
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

// For "z (m)" from -1e-4 to 1e-4: its title is "z (µm)", and `at(0)` reads "−100".
function ruler(text, start, end) {
  const [, name, siUnit] = text.match(/^(.*?)\s*\((.*)\)$/) ?? [text, text, ""];
  const size = Math.max(Math.abs(start), Math.abs(end));
  const { unit, scale } = unitFor(size, siUnit);
  const digits = Math.min(7, Math.max(3, 2 + Math.ceil(Math.log10(size / Math.abs(end - start)) || 0)));
  const si = (fraction) => start + fraction * (end - start);
  const at = (fraction, more = 0) => number(si(fraction) / scale, digits + more);
  return { name, unit, si, at, title: unit ? `${name} (${unit})` : name };
}

function withAxes(title, source, x, y) {
  const [side, left, top] = [640, 110, 48];
  const { canvas, pen } = sheet(title, left + side + 50, side + 80, top);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(source, left, top, side, side);
  pen.font = "18px system-ui, sans-serif";
  for (const along of [0, 0.25, 0.5, 0.75, 1]) {
    pen.fillRect(left + along * side, top + side, 1, 6);
    pen.fillText(x.at(along), left + along * side, top + side + 22);
    pen.fillRect(left - 6, top + (1 - along) * side, 6, 1);
    pen.fillText(y.at(along), left - 42, top + (1 - along) * side);
  }
  pen.fillText(x.title, left + side / 2, top + side + 56);
  pen.rotate(-Math.PI / 2);
  pen.fillText(y.title, -top - side / 2, 18);
  return canvas;
}

function createFigure() {
  const [caption, yAxis, canvas, xAxis] = [el("figcaption"), el("div.y"), el("canvas"), el("div.x")];
  const [reading, warning] = [el("span.reading"), el("span.outdated")];
  let picture, x, y;
  const density = (shades, row, column) => (picture.peak * shades.charCodeAt(row * picture.shape[1] + column)) / 255;

  function rows() {
    const [shades, [height, width]] = [atob(picture.pixels), picture.shape];
    const centres = (count) => Array.from({ length: count }, (_, i) => (i + 0.5) / count);
    const line = (along, row) => [y.si(along), ...centres(width).map((_, column) => density(shades, row, column))];
    return [[`${picture.y_label} down, ${picture.x_label} across`, ...centres(width).map(x.si)], ...centres(height).map(line)];
  }
  const saved = tools(() => element, { title: () => picture.title, picture: () => withAxes(picture.title, canvas, x, y), rows });
  const element = el("figure", caption, yAxis, canvas, xAxis, reading, warning, saved);
  // On a touch screen, a tap gives it the focus and so shows its tools.
  element.tabIndex = 0;
  canvas.onpointerleave = () => setText(reading, "");
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const [across, up] = [offsetX / canvas.clientWidth, 1 - offsetY / canvas.clientHeight];
    const [row, column] = [up, across].map((along, i) => Math.max(0, Math.min(picture.shape[i] - 1, Math.floor(along * picture.shape[i]))));
    const share = (100 * density(atob(picture.pixels), row, column)) / (picture.peak || 1);
    setText(reading, `${x.at(across, 1)} ${x.unit}, ${y.at(up, 1)} ${y.unit}: ${share.toFixed(0)}% of peak`);
  };

  function show(newPicture) {
    const [left, right, bottom, top] = (picture = newPicture).extent;
    [x, y] = [ruler(picture.x_label, left, right), ruler(picture.y_label, bottom, top)];
    setText(caption, picture.title);
    for (const [side, one] of [[xAxis, x], [yAxis, y]]) {
      fill(side, [one.at(0), one.title, one.at(1)], (parts) => parts.map((part) => el("span", part)));
    }
    paint(canvas, picture);
  }

  function mark(reasonFor) {
    setText(warning, reasonFor(picture.title));
    canvas.classList.toggle("faded", Boolean(warning.textContent));
  }
  return { element, show, mark };
}

// Keeps the pictures of `place()` up to date; "" gives the cameras.
export function gallery(loop, place, empty) {
  const element = el("div.gallery");
  let figures = [];

  async function refresh() {
    const asked = place();
    const answer = await read(resource(loop, `pictures?place=${encodeURIComponent(asked)}`));
    if (asked !== place()) return;
    element.classList.toggle("faded", !answer);
    if (!answer) return;
    if (figures.length !== answer.pictures.length || !figures.length) {
      figures = answer.pictures.map(createFigure);
      element.replaceChildren(...(figures.length ? figures.map((one) => one.element) : [el("p", answer.message || empty)]));
    }
    answer.pictures.forEach((picture, index) => figures[index].show(picture));
  }

  function restart() {
    figures = [];
    element.replaceChildren();
    refresh();
  }
  repeat(element, refresh);
  // `mark` takes a function from a picture's title to why it is not current, or "".
  return { element, restart, mark: (reasonFor) => figures.forEach((figure) => figure.mark(reasonFor)) };
}
