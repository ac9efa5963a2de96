#pragma once

#include "proto/health.grpc.pb.h"

namespace thaw::server {

// Answers for the server as a whole, and for each service of service.proto.
class HealthService final : public grpc::health::v1::Health::Service {
 public:
  grpc::Status Check(grpc::ServerContext* /*context*/,
                     const grpc::health::v1::HealthCheckRequest* request,
                     grpc::health::v1::HealthCheckResponse* response) override {
    const auto& known = *google::protobuf::DescriptorPool::generated_pool();
    if (!request->service().empty() && known.FindServiceByName(request->service()) == nullptr) {
      return {grpc::NOT_FOUND, "there is no such service"};
    }
    response->set_status(grpc::health::v1::HealthCheckResponse::SERVING);
    return grpc::Status::OK;
  }
};

}  // namespace thaw::server
