#pragma once

#include <algorithm>

#include "server/api/service_base.h"

namespace thaw::server {

class StoreService final : public api::Store::Service, ServiceBase {
 public:
  using ServiceBase::ServiceBase;

  grpc::Status Prepare(Context* context, const api::Uploads* uploads,
                       api::Uploads* absent) override {
    const api::Upload& first =
        uploads->uploads().empty() ? api::Upload::default_instance() : uploads->uploads(0);
    return ServeUpload(context, first, [&](Caller owner) {
      return Reply(facility.ledger->Reserve(owner, *uploads), absent);
    });
  }

  grpc::Status Upload(Context* context, grpc::ServerReader<api::Chunk>* reader, Empty*) override {
    api::Chunk chunk;
    reader->Read(&chunk);
    api::Uploads one;
    const api::Upload& upload = *one.add_uploads() = chunk.upload();
    return ServeUpload(context, upload, [&](Caller owner) {
      THAW_RETURN_IF_ERROR(facility.ledger->Reserve(owner, one).status());
      const auto produce = [&](const ChunkSink& sink) {
        do {
          THAW_RETURN_IF_ERROR(sink(chunk.data()));
        } while (IsLive(context) && reader->Read(&chunk));
        return absl::OkStatus();
      };
      return facility.store->Put({owner.name(), upload.sha256()}, upload.size(), upload.offset(),
                                 produce);
    });
  }

  grpc::Status Read(Context* context, const api::ReadRequest* request,
                    grpc::ServerWriter<api::Chunk>* writer) override {
    const bool leased = request->has_lease();
    return Serve(context, leased ? Access::kWorker : Access::kUserTransfer, [&](Caller caller) {
      THAW_ASSIGN_OR_RETURN(const BlobId blob,
                            leased ? queue.BlobOfLease(request->lease(), request->sha256())
                                   : queue.BlobOfJob(caller, request->job(), request->sha256()));
      THAW_ASSIGN_OR_RETURN(const int64_t whole, facility.store->Size(blob));
      const int64_t size =
          request->has_size() ? request->size() : whole - std::max<int64_t>(request->offset(), 0);
      api::Chunk chunk;
      return facility.store->Read(blob, request->offset(), size, [&](std::string_view bytes) {
        chunk.mutable_data()->assign(bytes);
        return IsLive(context) && writer->Write(chunk)
                   ? absl::OkStatus()
                   : absl::UnavailableError("the read was cut off");
      });
    });
  }

 private:
  // Gives `body` the account whose store it is.
  grpc::Status ServeUpload(const Context* context, const api::Upload& upload, const Body& body) {
    if (!upload.has_lease()) return Serve(context, Access::kUserTransfer, body);
    return Serve(context, Access::kWorker, [&](Caller) {
      THAW_ASSIGN_OR_RETURN(const AccountHandle owner, queue.OwnerOfLease(upload.lease()));
      return body(*owner);
    });
  }
};

}  // namespace thaw::server
