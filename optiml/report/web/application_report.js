// The script of an application's report.

import { enliven } from "./application.js";
import { finishPage } from "./page.js";

enliven(document);
await finishPage();
