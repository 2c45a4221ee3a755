
// Times. The server writes them in UTC, and they are shown and typed in the browser's zone.

function formatTime(date, pattern) {
  const padded = (number) => String(number).padStart(2, "0");
  const fields = {
    "%Y": date.getFullYear(),
    "%m": padded(date.getMonth() + 1),
    "%b": MONTH_NAME.format(date),
    "%d": padded(date.getDate()),
    "%-d": date.getDate(),
    "%H": padded(date.getHours()),
    "%M": padded(date.getMinutes()),
    "%S": padded(date.getSeconds()),
  };
  return pattern.replace(/%-?\w/g, (field) => fields[field]);
}

const MONTH_NAME = new Intl.DateTimeFormat("en", { month: "short" });

function showLocalTimes(within) {
  for (const time of within.querySelectorAll("time[data-pattern]")) {
    time.textContent = formatTime(new Date(time.dateTime), time.dataset.pattern);
  }
  for (const field of within.querySelectorAll("input[data-instant]")) {
    field.value = formatTime(new Date(field.dataset.instant), "%Y-%m-%dT%H:%M:%S");
  }
}

addEventListener("formdata", ({ target, formData }) => {
  for (const { name, value } of target.querySelectorAll("input[type=datetime-local]")) {
    if (value) formData.set(name, new Date(value).toISOString());
  }
}, { capture: true });
