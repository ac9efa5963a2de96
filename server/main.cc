#include "proto/commands.pb.h"
#include "server/server.h"

int main(int argc, char** argv) {
  thaw::Commands commands;
  return thaw::server::ServerMain(argc, argv, commands);
}
