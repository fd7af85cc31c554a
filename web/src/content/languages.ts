// The highlighter's grammars, which are loaded when code is first shown.

import { common, createLowlight } from "lowlight";

export const highlighter = createLowlight(common);
