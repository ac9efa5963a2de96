find_package(SQLiteCpp CONFIG REQUIRED)

thaw_library(thaw_server
  SOURCES api/endpoint.cc own_worker.cc queue/database.cc queue/job_record.cc queue/job_result.cc
          queue/queue.cc store/blob_store.cc
  LINKS thaw_wire absl::synchronization nlohmann_json::nlohmann_json spdlog::spdlog SQLiteCpp)

add_executable(thaw-server main.cc)
target_link_libraries(thaw-server PRIVATE thaw_server thaw_command_line absl::cleanup)
