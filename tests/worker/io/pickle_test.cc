#include "worker/io/pickle.h"

#include "gmock/gmock.h"
#include "tests/support/files.h"

namespace thaw::io {
namespace {

using namespace std::string_view_literals;
using testing::ElementsAre;
using testing::HasSubstr;

// Python's pickles of {"z": {4: A}, "n": int64(-7)} in protocols 2, 4 and 5, where A is
// [[1.5, -2, 3], [4, 5, 6]] as big-endian floats in Fortran's order.
constexpr std::array kPickles = {
    "\200\002}q\000(X\001\000\000\000zq\001}q\002K\004cnumpy._core.multiarray\012_reconstruct\012q\003cnumpy\012ndarray\012q\004K\000\205q\005c_codecs\012encode\012q\006X\001\000\000\000bq\007X\006\000\000\000latin1q\010\206q\011Rq\012\207q\013Rq\014(K\001K\002K\003\206q\015cnumpy\012dtype\012q\016X\002\000\000\000f4q\017\211\210\207q\020Rq\021(K\003X\001\000\000\000>q\022NNNJ\377\377\377\377J\377\377\377\377K\000tq\023b\210h\006X\035\000\000\000\077\303\200\000\000@\302\200\000\000\303\200\000\000\000@\302\240\000\000@@\000\000@\303\200\000\000q\024h\010\206q\025Rq\026tq\027bsX\001\000\000\000nq\030cnumpy._core.multiarray\012scalar\012q\031h\016X\002\000\000\000i8q\032\211\210\207q\033Rq\034(K\003X\001\000\000\000<q\035NNNJ\377\377\377\377J\377\377\377\377K\000tq\036bh\006X\020\000\000\000\303\271\303\277\303\277\303\277\303\277\303\277\303\277\303\277q\037h\010\206q Rq!\206q\042Rq#u."sv,
    "\200\004\225\366\000\000\000\000\000\000\000}\224(\214\001z\224}\224K\004\214\026numpy._core.multiarray\224\214\014_reconstruct\224\223\224\214\005numpy\224\214\007ndarray\224\223\224K\000\205\224C\001b\224\207\224R\224(K\001K\002K\003\206\224h\006\214\005dtype\224\223\224\214\002f4\224\211\210\207\224R\224(K\003\214\001>\224NNNJ\377\377\377\377J\377\377\377\377K\000t\224b\210C\030\077\300\000\000@\200\000\000\300\000\000\000@\240\000\000@@\000\000@\300\000\000\224t\224bs\214\001n\224h\003\214\006scalar\224\223\224h\017\214\002i8\224\211\210\207\224R\224(K\003\214\001<\224NNNJ\377\377\377\377J\377\377\377\377K\000t\224bC\010\371\377\377\377\377\377\377\377\224\206\224R\224u."sv,
    "\200\005\225\370\000\000\000\000\000\000\000}\224(\214\001z\224}\224K\004\214\023numpy._core.numeric\224\214\013_frombuffer\224\223\224(\226\030\000\000\000\000\000\000\000\077\300\000\000@\200\000\000\300\000\000\000@\240\000\000@@\000\000@\300\000\000\224\214\005numpy\224\214\005dtype\224\223\224\214\002f4\224\211\210\207\224R\224(K\003\214\001>\224NNNJ\377\377\377\377J\377\377\377\377K\000t\224bK\002K\003\206\224\214\001F\224t\224R\224s\214\001n\224\214\026numpy._core.multiarray\224\214\006scalar\224\223\224h\011\214\002i8\224\211\210\207\224R\224(K\003\214\001<\224NNNJ\377\377\377\377J\377\377\377\377K\000t\224bC\010\371\377\377\377\377\377\377\377\224\206\224R\224u."sv};

TEST(Pickle, ReadsArraysInEveryProtocol) {
  for (const std::string_view bytes : kPickles) {
    const Pickle pickle = Must(ReadPickle(InMemory(std::string(bytes))));
    EXPECT_EQ(pickle.root().Find("n")->number, -7);
    const NpyArray& array = pickle.root().Find("z")->Find("4")->array;
    EXPECT_THAT(array.shape, ElementsAre(2, 3));
    EXPECT_THAT(array.values, ElementsAre(1.5, -2, 3, 4, 5, 6));
    for (size_t size = 3; size < bytes.size(); ++size) {
      EXPECT_THAT(Refusal(ReadPickle(InMemory(std::string(bytes.substr(0, size))))),
                  HasSubstr("cut short"));
    }
  }
}

TEST(Pickle, RefusesAnyOtherConstructorByName) {
  EXPECT_THAT(Refusal(ReadPickle(InMemory("\x80\x03"
                                          "cdatetime\ndate\n)R."))),
              HasSubstr("asks to run 'datetime.date'"));
}

}  // namespace
}  // namespace thaw::io
