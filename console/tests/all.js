// One process, so that the files share one Hermes, which is slow to start. Each also runs by itself.
import "./access.test.js";
import "./actions.test.js";
import "./history.test.js";
import "./hostile.test.js";
import "./outages.test.js";
import "./overview.test.js";
import "./routes.test.js";
import "./story.test.js";
import "./text.test.js";
import "./usability.test.js";
