// What the timeline and the flame graph share. A name reaches a canvas only as text.

/* exported clearCanvas, themeColour, showTip, ROW_HEIGHT */

const ROW_HEIGHT = 18;

/**
 * @param {HTMLCanvasElement} canvas
 * @param {number} height
 */
function clearCanvas(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return pen;
}

/** @param {"text" | "quiet" | "line" | "alarm" | "shade" | "accent"} name One of page.css's. */
function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * @param {{clientX: number, clientY: number}} place
 * @param {string} text
 */
function showTip({ clientX, clientY }, text) {
  const tip = Object.assign(element("tip"), { textContent: text, hidden: !text });
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(clientY + 12, innerHeight - tip.offsetHeight)}px`;
}
