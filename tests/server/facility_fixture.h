#pragma once

// A facility with the users ada and bob, on a clock that the test moves.

#include "gmock/gmock.h"
#include "proto/digest.h"
#include "server/facility.h"
#include "tests/support/scratch.h"

namespace thaw::server {

class FacilityFixture : public testing::Test {
 protected:
  static constexpr absl::Duration kLeaseTime = absl::Seconds(15);

  FacilityFixture() {
    Reopen();
    for (const char* name : {"ada", "bob"}) Configure(name, [](api::Account&) {});
  }

  absl::StatusOr<std::unique_ptr<Facility>> Open(const std::string& state = "state") {
    facility.reset();
    return Facility::Open(
        dir / state,
        {.source_hash = sources, .lease_time = kLeaseTime, .clock = [&] { return now; }},
        {.work = absl::Hours(100), .results = absl::Hours(1000)});
  }

  void Reopen(const std::string& state = "state") {
    facility = Open(state).value();
    queue = facility->queue.get();
  }

  void Configure(const std::string& name, const std::function<void(api::Account&)>& set) const {
    api::AccountChange change;
    change.mutable_account()->set_name(name);
    set(*change.mutable_account());
    queue->UpdateLimits(*facility->accounts->Put(change).value());
  }

  api::Account User(const std::string& name) const {
    return *facility->accounts->Find(name).value();
  }

  absl::Status Store(const std::string& owner, const std::string& bytes) const {
    api::Uploads uploads;
    api::Upload& upload = *uploads.add_uploads();
    upload.set_sha256(Sha256Of(bytes));
    upload.set_size(bytes.size());
    absl::Status reserved = facility->ledger->Reserve(User(owner), uploads).status();
    if (!reserved.ok()) return reserved;
    return facility->store->Put({owner, upload.sha256()}, upload.size(), 0,
                                [&](const ChunkSink& sink) { return sink(bytes); });
  }

  bool IsStored(const std::string& bytes) const {
    return facility->store->Has({"ada", Sha256Of(bytes)});
  }

  api::InputFile Uploaded(const std::string& name, const std::string& bytes,
                          const std::string& owner = "ada") const {
    EXPECT_EQ(Store(owner, bytes), absl::OkStatus());
    api::InputFile file;
    file.set_name(name);
    file.set_size(bytes.size());
    file.set_sha256(Sha256Of(bytes));
    return file;
  }

  api::JobRequest Request(const std::string& owner = "ada",
                          const std::string& table = "rows") const {
    api::JobRequest request;
    request.set_command("job");
    *request.add_inputs() = Uploaded("table", table, owner);
    return request;
  }

  int64_t Submit(const std::string& owner = "ada", const std::string& table = "rows") const {
    return queue->Submit(User(owner), Request(owner, table)).value();
  }

  // Of what Result makes.
  absl::StatusOr<int64_t> SubmitReader(const std::string& owner, int64_t source) const {
    api::JobRequest request;
    api::InputFile& input = *request.add_inputs();
    input.set_name("job:" + std::to_string(source));
    input.mutable_on_server()->set_job(source);
    input.mutable_on_server()->set_inside("result");
    return queue->Submit(User(owner), request);
  }

  api::ClaimRequest Worker(const std::string& name) const {
    api::ClaimRequest request;
    request.mutable_worker()->set_id(name);
    request.mutable_worker()->set_name(name);
    request.mutable_worker()->set_source_hash(sources);
    return request;
  }

  // By default, for a new worker.
  api::Lease Claim(const std::string& name = RandomToken()) const {
    return queue->Claim(Worker(name)).value();
  }

  absl::Status Complete(const api::Lease& lease, const api::Outcome& outcome = {}) const {
    api::Completion completion;
    completion.set_lease(lease.id());
    *completion.mutable_outcome() = outcome;
    completion.mutable_outcome()->set_units(lease.task().units());
    return queue->Complete(completion).status();
  }

  absl::Status Beat(const api::Lease& lease, double done = 0) const {
    api::TaskProgress progress;
    progress.set_lease(lease.id());
    progress.set_done(done);
    progress.set_total(lease.task().units());
    return queue->Heartbeat(progress);
  }

  // Children of the kinds "0", "1" and so on, of 10 units each, and then "merge".
  static api::Outcome Fork(int children) {
    api::Outcome outcome;
    outcome.mutable_continuation()->set_kind("merge");
    for (int i = 0; i < children; ++i) {
      api::TaskSpec& child = *outcome.add_children();
      child.set_kind(std::to_string(i));
      child.add_files("table");
      child.set_stage("Working");
      child.set_units(10);
    }
    return outcome;
  }

  int64_t SubmitForked(int children) const {
    const int64_t job = Submit();
    EXPECT_TRUE(Complete(Claim(), Fork(children)).ok());
    return job;
  }

  static api::Outcome Output(const std::string& bytes) {
    api::Outcome outcome;
    api::Blob& blob = *outcome.mutable_outputs()->add_blobs();
    blob.set_sha256(Sha256Of(bytes));
    blob.set_content(bytes);
    return outcome;
  }

  void Pass(absl::Duration time) {
    for (const absl::Time end = now + time; now < end;) {
      now += kTickTime;
      queue->Tick();
    }
  }

  // A stored file of ada's.
  api::Outcome Result(const std::string& bytes, const std::string& name = "result") const {
    api::Outcome outcome;
    api::Blob& blob = *outcome.add_results();
    blob.set_name(name);
    blob.set_sha256(Uploaded(name, bytes).sha256());
    blob.set_size(bytes.size());
    return outcome;
  }

  api::JobStatus StatusOf(int64_t job) const { return queue->StatusOf(User("admin"), job).value(); }

  Scratch dir;
  absl::Time now = absl::UnixEpoch() + absl::Hours(10'000);
  std::string sources = "first";
  std::unique_ptr<Facility> facility;
  Queue* queue = nullptr;
};

}  // namespace thaw::server
