// Starts the page. See ARCHITECTURE.md for how its parts fit together.

import { loadPivot } from "./pivot/view.js";
import { start } from "./shell/app.js";
import { frame } from "./shell/frame.js";
import { loadSql } from "./views/sql.js";
import { loadStatus } from "./views/status.js";
import { loadUpload } from "./views/upload.js";

start({ pivot: loadPivot, sql: loadSql, status: loadStatus, load: loadUpload }, frame);
