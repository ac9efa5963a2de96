thaw_test(server_test SOURCES queue_test.cc LINKS thaw_server)
