// Relays messages between workers in SimGrid, and prints when each arrives, in nanoseconds.
//
// The file holds whole numbers: GPUs, GPUs of a worker, GPUs of a node, cards of a node; the latency
// (ns) and bandwidth (B/s) inside a node and between nodes; then for each relay its delay (ns), its
// bytes, the length of its path and the workers on it.

#include <cstdio>
#include <deque>
#include <fstream>
#include <string>
#include <vector>

#include <simgrid/s4u.hpp>

namespace s4u = simgrid::s4u;

struct Speed {
  double latency_ns, bandwidth;
};

struct Port {
  s4u::Link *out, *in;
};

// A route crosses two ports, so each has half the latency.
static Port make_port(s4u::NetZone* zone, const std::string& name, Speed speed) {
  auto link = [&](const char* end) {
    return zone->create_link(name + end, speed.bandwidth)->set_latency(speed.latency_ns / 2e9)->seal();
  };
  return {link("-out"), link("-in")};
}

static std::vector<s4u::Host*> make_cluster(int gpus, int per_node, int cards, Speed inside, Speed between) {
  auto* zone = s4u::create_full_zone("cluster");
  const int per_card = per_node / cards;
  std::vector<s4u::Host*> hosts;
  std::vector<Port> own, card;
  for (int gpu = 0; gpu < gpus; gpu++) {
    const auto name = std::to_string(gpu);
    hosts.push_back(zone->create_host(name, 1e9)->seal());
    own.push_back(make_port(zone, "gpu" + name, inside));
    card.push_back(gpu % per_card == 0 ? make_port(zone, "card" + name, between) : card.back());
  }
  for (int from = 0; from < gpus; from++) {
    for (int to = 0; to < gpus; to++) {
      if (from == to) continue;
      const auto& ports = from / per_node == to / per_node ? own : card;
      zone->add_route(hosts[from]->get_netpoint(), hosts[to]->get_netpoint(), nullptr, nullptr,
                      {s4u::LinkInRoute(ports[from].out), s4u::LinkInRoute(ports[to].in)}, false);
    }
  }
  zone->seal();
  return hosts;
}

int main(int argc, char** argv) {
  s4u::Engine engine(&argc, argv);
  // Plain max-min sharing, without the corrections that model TCP.
  for (const char* option : {"network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0"}) {
    s4u::Engine::set_config(option);
  }
  std::ifstream input(argv[1]);
  int gpus, shards, per_node, cards;
  Speed inside, between;
  input >> gpus >> shards >> per_node >> cards;
  input >> inside.latency_ns >> inside.bandwidth >> between.latency_ns >> between.bandwidth;
  const auto hosts = make_cluster(gpus, per_node, cards, inside, between);

  std::deque<double> arrivals;
  for (unsigned long delay, bytes, length; input >> delay >> bytes >> length;) {
    std::vector<int> path(length);
    for (int& worker : path) input >> worker;
    double* arrival = &arrivals.emplace_back();
    s4u::Actor::create("relay", hosts[0], [=] {
      s4u::this_actor::sleep_for(delay / 1e9);
      for (size_t hop = 1; hop < path.size(); hop++) {
        std::vector<s4u::CommPtr> sends;
        for (int shard = 0; shard < shards; shard++) {
          auto *from = hosts[path[hop - 1] * shards + shard], *to = hosts[path[hop] * shards + shard];
          sends.push_back(s4u::Comm::sendto_async(from, to, bytes));
        }
        for (auto& send : sends) send->wait();
      }
      *arrival = s4u::Engine::get_clock();
    });
  }
  engine.run();
  for (double arrival : arrivals) std::printf("%.0f\n", arrival * 1e9);
}
