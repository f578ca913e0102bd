#include "cpu/scalar_products.hpp"

#include "multiplier/product.hpp"

namespace anymul::cpu {

void multiply_each(const Core& core, const float* x, const float* w, float* products,
                   std::int64_t count) {
  visit_core(core, [&](const auto& function) {
    for (std::int64_t i = 0; i < count; ++i)
      products[i] = float_product(core, function, x[i], w[i]);
  });
}

template <class Product>
void multiply_each(const Core& core, const std::int32_t* x, const std::int32_t* w,
                   Product* products, std::int64_t count) {
  visit_core(core, [&](const auto& function) {
    for (std::int64_t i = 0; i < count; ++i) {
      products[i] = static_cast<Product>(integer_product(core, function, x[i], w[i]));
    }
  });
}

template void multiply_each(const Core&, const std::int32_t*, const std::int32_t*, std::int32_t*,
                            std::int64_t);
template void multiply_each(const Core&, const std::int32_t*, const std::int32_t*, std::int64_t*,
                            std::int64_t);

}  // namespace anymul::cpu
