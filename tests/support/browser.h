#pragma once

#include "tests/support/process.h"

namespace trainctl::testing {

inline bool has_browser(const Sandbox& box) { return run(box, "chromium --version").status == 0; }

/// Opens a page whose script replaces its text by BEGIN, a JSON object and END, and returns that object.
inline nlohmann::json inspect_in_browser(const Sandbox& box, const std::string& inspector) {
  box.write("inspect.html", inspector);
  // Its sandbox refuses root, and it needs none for our own files. It has no business on the network.
  const Outcome browser =
      run(box,
          "env HOME=. chromium --headless --no-sandbox --disable-gpu --user-data-dir=profile "
          "--disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND' "
          "--allow-file-access-from-files --dump-dom inspect.html");
  const size_t begin = browser.out.find("BEGIN{");
  if (begin == std::string::npos) fail("the browser ran no script: {}", browser.err);
  std::string text = browser.out.substr(begin + 5, browser.out.rfind("END") - begin - 5);
  for (const auto& [entity, letter] :
       {std::pair<std::string, std::string>{"&lt;", "<"}, {"&gt;", ">"}, {"&amp;", "&"}}) {
    for (size_t at = 0; (at = text.find(entity, at)) != std::string::npos; ++at)
      text.replace(at, entity.size(), letter);
  }
  return nlohmann::json::parse(text);
}

}  // namespace trainctl::testing
