// The template tag of all components. An interpolated string only ever becomes a text node or an attribute value.

import htm from "htm";
import { h } from "preact";

export const html = htm.bind(h);
