#include "server/web/metrics.h"

#include <map>

#include "absl/strings/str_format.h"

namespace thaw::server {
namespace {

// `values` are by their labels. By Prometheus's convention, a counter's name ends in _total.
void AddMetric(const std::string& name, const char* help,
               const std::map<std::string, double>& values, std::string& text) {
  absl::StrAppendFormat(&text, "# HELP %s %s.\n# TYPE %s %s\n", name, help, name,
                        name.ends_with("_total") ? "counter" : "gauge");
  for (const auto& [labels, value] : values) {
    absl::StrAppendFormat(&text, "%s%s %.15g\n", name, labels, value);
  }
}

}  // namespace

std::string Metrics(Facility& facility) {
  QueueFigures figures = facility.queue->Figures();
  std::map<std::string, double> workers = {
      {R"({state="busy"})", 0}, {R"({state="drained"})", 0}, {R"({state="idle"})", 0}};
  const api::WorkerList list = facility.queue->ListWorkers({});
  for (const api::WorkerStatus& worker : list.workers()) {
    const char* state = worker.busy() ? "busy" : worker.drained() ? "drained" : "idle";
    workers[absl::StrFormat(R"({state="%s"})", state)] += !worker.intake_only();
  }

  std::string text;
  const auto add = [&](const char* name, const char* help, double value) {
    AddMetric(name, help, {{"", value}}, text);
  };
  add("thaw_jobs_unfinished", "Jobs that have not ended", figures.jobs_unfinished);
  AddMetric("thaw_jobs_ended_total", "Jobs that have ended",
            {{R"({state="succeeded"})", figures.jobs_ended[api::JobStatus::SUCCEEDED]},
             {R"({state="failed"})", figures.jobs_ended[api::JobStatus::FAILED]},
             {R"({state="cancelled"})", figures.jobs_ended[api::JobStatus::CANCELLED]}},
            text);
  add("thaw_tasks_waiting", "Ready tasks that more workers could take", figures.backlog);
  add("thaw_tasks_ended_total", "Tasks that workers have ended", figures.tasks_done);
  add("thaw_tasks_lost_total", "Tasks whose worker died or fell silent", figures.tasks_lost);
  add("thaw_task_seconds_total", "Time that workers have spent on tasks", figures.task_seconds);
  AddMetric("thaw_workers", "Connected workers, one for each device", workers, text);
  add("thaw_stored_bytes", "Size of the store", facility.ledger->BytesOf("").value_or(NAN));
  add("thaw_free_bytes", "Free space on the store's disk", facility.store->FreeBytes());
  return text;
}

}  // namespace thaw::server
